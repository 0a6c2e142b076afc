# Trains and certifies a model on your own mesh or .npz files: gtl fit --data.graphs FOLDER
seed_everything: 0
trainer:
  default_root_dir: runs/own-graphs
  max_epochs: 100
  check_val_every_n_epoch: 5
model:
  class_path: lightning_gtl.DualPathModule
data:
  class_path: lightning_gtl.GraphDataModule
  init_args:
    graphs: simulations
