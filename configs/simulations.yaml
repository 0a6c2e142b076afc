# Rebuilds a simulated field from a few sensors on unseen meshes, in about four minutes: gtl fit --config simulations
seed_everything: 0
trainer:
  default_root_dir: runs/simulations
  max_epochs: 12
  callbacks:
    - class_path: lightning_gtl.CertificateCallback
      init_args:
        expand_every: 4
        expansion_budget: 10
model:
  class_path: lightning_gtl.DualPathModule
data:
  class_path: lightning_gtl.SimulationDataModule
  init_args:
    family: transport
    train: 300
    pool: 100
