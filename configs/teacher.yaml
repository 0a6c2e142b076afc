# The first of two stages: gtl fit --config teacher
seed_everything: 0
trainer:
  default_root_dir: runs/teacher
  max_epochs: 6
  gradient_clip_val: 1.0
model:
  class_path: lightning_gtl.TeacherModule
data:
  class_path: lightning_gtl.FeederDataModule
  # The same sizes as the student's, so that both stages hold out the same feeders.
  init_args: {train: 1000, pool: 300}
