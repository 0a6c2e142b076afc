# Fine-tunes the bundled model on your own sensor network: gtl fit --config series --data.series FILE
seed_everything: 0
trainer:
  default_root_dir: runs/series
  max_epochs: 12
  check_val_every_n_epoch: 4
  gradient_clip_val: 1.0
model:
  class_path: lightning_gtl.SeriesModule
data:
  class_path: lightning_gtl.SeriesDataModule
