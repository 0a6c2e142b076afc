# One machine with 8 GPUs, on top of another config: gtl fit --config estimator --config eight-gpus
# Batch limits are per process, so the global batch is 8 times the other config's.
trainer:
  accelerator: gpu
  devices: 8
  strategy: ddp
  precision: bf16-mixed
data:
  num_workers: 4
