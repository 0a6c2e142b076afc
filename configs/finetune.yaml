# Fine-tunes the bundled estimator, or with --model.pretrained FILE your own: gtl fit --config finetune
seed_everything: 0
trainer:
  default_root_dir: runs/finetune
  max_epochs: 5
  check_val_every_n_epoch: 5
  gradient_clip_val: 1.0
  callbacks:
    - class_path: lightning_gtl.CertificateCallback
      init_args:
        expansion_lipschitz: 0.0
model:
  class_path: lightning_gtl.DualPathModule
  init_args:
    pretrained: estimator
    learning_rate: 0.0003
data:
  class_path: lightning_gtl.GridDataModule
  init_args:
    in_operation: true
    train: 1000
    snapshots: 16
    validation: 100
    calibration: 500
    graphs_per_batch: 16
    snapshots_per_graph: 3
