# The bundled estimator: gtl fit --config estimator
seed_everything: 0
trainer:
  default_root_dir: runs/estimator
  max_epochs: 20
  check_val_every_n_epoch: 2
  gradient_clip_val: 1.0
  callbacks:
    - class_path: lightning_gtl.CertificateCallback
      init_args:
        expand_every: 4
        expansion_budget: 100
        coverage_target: 1.0
        expansion_lipschitz: 0.0
model:
  class_path: lightning_gtl.DualPathModule
  init_args:
    learning_rate: 0.003
    objective:
      ceiling: 3.0
    architecture:
      form: anchored
      order: 4
      width: 48
      heads: 2
      latent: 24
      student_layers: 1
      teacher_channels: 12
data:
  class_path: lightning_gtl.GridDataModule
  init_args:
    in_operation: true
    train: 16000
    snapshots: 16
    validation: 500
    calibration: 500
    pool: 1000
    graphs_per_batch: 16
    snapshots_per_graph: 3
