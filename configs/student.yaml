# The second of two stages, after the teacher's: gtl fit --config student
seed_everything: 0
trainer:
  default_root_dir: runs/student
  max_epochs: 6
  gradient_clip_val: 1.0
model:
  class_path: lightning_gtl.StudentModule
  init_args:
    teacher_checkpoint: runs/teacher/final.ckpt
data:
  class_path: lightning_gtl.FeederDataModule
  init_args: {train: 1000, pool: 300}
