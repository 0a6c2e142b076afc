# The published model at the published sizes, on case33bw-derived feeders: gtl fit --config paper
# The paper trains with Adam at 5e-6. This rate is for a run of minutes.
seed_everything: 0
trainer:
  default_root_dir: runs/paper
  max_epochs: 40
  check_val_every_n_epoch: 4
  gradient_clip_val: 1.0
  callbacks:
    - class_path: lightning_gtl.CertificateCallback
      init_args:
        tolerance: 0.012
        expand_every: 20
        expansion_budget: 500
model:
  class_path: lightning_gtl.DualPathModule
  init_args:
    learning_rate: 0.001
    architecture: {form: paper, latent: 128, max_nodes: 38}
    objective: {consistency: 1.0}
data:
  class_path: lightning_gtl.FeederDataModule
  init_args:
    train: 1000
    pool: 2000
    angles: 1.0
