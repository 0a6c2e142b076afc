# Log to Weights & Biases, on top of another config: gtl fit --config quick --config wandb
trainer:
  log_every_n_steps: 10
  logger:
    class_path: lightning.pytorch.loggers.WandbLogger
    init_args:
      project: lightning-gtl
      save_dir: runs
