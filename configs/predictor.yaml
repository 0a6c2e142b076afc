# The bundled model of sensor networks: gtl fit --config predictor
seed_everything: 0
trainer:
  default_root_dir: runs/predictor
  max_epochs: 6
  check_val_every_n_epoch: 6
  gradient_clip_val: 1.0
model:
  class_path: lightning_gtl.SeriesModule
  init_args:
    pretrained: null
    learning_rate: 0.006
data:
  class_path: lightning_gtl.SyntheticSeriesDataModule
  init_args:
    family:
      dynamics: [weather, concentrations, fronts, transport, jams, demand, waves]
      events: 0.12
    target_family:
      dynamics: [weather, concentrations, fronts, transport, jams, demand, waves]
      events: 0.12
      large: 0.05
    train: 12000
    reference: 400
    calibration: 500
    validation: 300
