# The paper's settings: 10.1 million parameters, for a GPU.
trainer:
  max_epochs: 20
  gradient_clip_val: null
model:
  architecture: {form: published, width: 512, rank: 16, layers: 2, flattenings: 2, flattening_step: 0.01, dropout: 0.1}
  variance_weight: 0.0
  learning_rate: 0.0003
data:
  batch_size: 256
  fanouts: [20, 10]
  steps_per_epoch: null
