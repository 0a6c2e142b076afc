# The anchored model on the spatial graphon of the paper's section 6.1: gtl fit --config graphon
seed_everything: 0
trainer:
  default_root_dir: runs/graphon
  max_epochs: 8
  gradient_clip_val: 1.0
  callbacks:
    - class_path: lightning_gtl.CertificateCallback
      init_args: {tolerance: 0.2}
model:
  class_path: lightning_gtl.DualPathModule
  init_args:
    learning_rate: 0.003
    architecture: {width: 32, student_layers: 1, teacher_channels: 8, diffusion_steps: 8}
data:
  class_path: lightning_gtl.GraphonDataModule
  init_args: {train: 600, snapshots_per_graph: 2}
