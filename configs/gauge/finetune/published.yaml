# The paper's settings, for a model from the published config. They stop early on a tenth of all labels, so with
# --shots the result is not few-shot in the strict sense.
trainer:
  max_epochs: 1000
  gradient_clip_val: null
  check_val_every_n_epoch: 10
  callbacks:
    - class_path: lightning.pytorch.callbacks.EarlyStopping
      init_args: {monitor: val/task, patience: 15}
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args: {monitor: val/task}
model:
  dirichlet_weight: 0.1
  learning_rate: 0.00003
data:
  validation: 0.1
  descriptors: false
  batch_size: 512
  fanouts: [20, 10]
