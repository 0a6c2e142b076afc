# Log to Weights & Biases, on top of another config: gtl fit --config quick --config wandb
trainer:
  logger:
    class_path: lightning.pytorch.loggers.WandbLogger
    init_args:
      project: lightning-gtl
      save_dir: runs
