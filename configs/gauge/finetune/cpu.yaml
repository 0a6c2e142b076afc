# Fine-tuning on a CPU, with no labels spent on validation: gtl gauge finetune GRAPH --shots 5
trainer:
  default_root_dir: runs/gauge-finetune
  max_epochs: 30
  gradient_clip_val: 1.0
model:
  dirichlet_weight: 0.1
  learning_rate: 0.002
data:
  batch_size: 32
  fanouts: [10, 5]
