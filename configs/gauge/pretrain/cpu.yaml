# The residual form at a size for CPUs, as bundled: gtl gauge pretrain A.npz B.npz --out runs/gauge
trainer:
  default_root_dir: runs/gauge
  max_epochs: 12
  gradient_clip_val: 1.0
model:
  architecture: {form: residual, width: 128, rank: 4, layers: 2, flattenings: 1, flattening_step: 0.1}
  variance_weight: 1.0
  learning_rate: 0.003
data:
  batch_size: 64
  fanouts: [5, 3]
  steps_per_epoch: 100
