# The anchored model on 2 cores in a few minutes: gtl fit --config quick
seed_everything: 0
trainer:
  default_root_dir: runs/quick
  max_epochs: 6
  gradient_clip_val: 1.0
  callbacks:
    - class_path: lightning_gtl.CertificateCallback
      init_args:
        expand_every: 2
        expansion_budget: 50
model:
  class_path: lightning_gtl.DualPathModule
  init_args:
    learning_rate: 0.003
    architecture:
      width: 48
      heads: 2
      latent: 24
      student_layers: 1
      teacher_channels: 16
data:
  class_path: lightning_gtl.FeederDataModule
  init_args:
    train: 1500
    pool: 500
    graphs_per_batch: 12
    snapshots_per_graph: 8
    meter_slack: true
    # Real grids run far below their ratings, and many of their buses are only joints.
    family:
      load_level: [0.05, 1.1]
      empty_share: [0.0, 0.4]
