# Filters over all nodes at a size that loads a GPU: gtl fit --config cluster, perhaps with --config eight-gpus
# It has never run on one, so its learning rate and length are not tuned.
seed_everything: 0
trainer:
  default_root_dir: runs/cluster
  precision: bf16-mixed
  max_epochs: 60
  check_val_every_n_epoch: 10
model:
  class_path: lightning_gtl.DualPathModule
  init_args:
    compile: true
    learning_rate: 0.002
    architecture: {form: chebyshev, latent: 768, width: 1024, levels: 3}
data:
  class_path: lightning_gtl.SimulationDataModule
  init_args:
    family: transport
    train: 16384
    validation: 100
    calibration: 100
    # Up to 1,024 nodes, a filter's terms stay on chip.
    nodes: 900
    shapes: 2
    # Most of a worker's time goes by the graph, and the device's by the snapshot.
    graphs_per_batch: 16
    snapshots_per_graph: 8
    nodes_per_batch: 16384
    num_workers: 4
