# A head for classify, of the bundled one's size: gtl gauge pretrain-head A.npz B.npz --out runs/gauge-head
trainer:
  default_root_dir: runs/gauge-head
  max_epochs: 26
  gradient_clip_val: 1.0
model:
  width: 32
  rounds: 3
  frames: false
  dirichlet_weight: null
  learning_rate: 0.006
  warm_start: false
data:
  tasks: 1000
  real_share: 0.25
  batch_size: 4
  steps_per_epoch: 250
