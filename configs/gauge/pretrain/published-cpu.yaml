# The paper's model and loss, at the size, length and learning rate of the cpu config.
trainer:
  max_epochs: 12
  gradient_clip_val: null
model:
  architecture: {form: published, width: 128, rank: 4, layers: 2, flattenings: 2, flattening_step: 0.01, dropout: 0.1}
  variance_weight: 0.0
  learning_rate: 0.003
data:
  batch_size: 64
  fanouts: [5, 3]
  steps_per_epoch: 100
