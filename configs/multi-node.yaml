# Several machines with 8 GPUs each, under SLURM or torchrun: gtl fit --config estimator --config multi-node
# The same command restarts a job that was killed or pre-empted.
ckpt_path: last
trainer:
  accelerator: gpu
  devices: 8
  num_nodes: 4
  strategy: ddp
  precision: bf16-mixed
data:
  num_workers: 4
