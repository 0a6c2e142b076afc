# A W&B sweep over the quick config: wandb sweep configs/sweeps/quick.yaml
# Each trial's model is kept as its W&B artifact; runs/sweep holds only the last.
program: gtl
command: ["${program}", fit, --config, quick, --config, wandb, --trainer.default_root_dir=runs/sweep, "${args}"]
method: bayes
metric: {name: answer/unread_error, goal: minimize}
parameters:
  model.init_args.learning_rate: {distribution: log_uniform_values, min: 0.0005, max: 0.01}
  model.init_args.objective.consistency: {distribution: log_uniform_values, min: 0.003, max: 1.0}
  model.init_args.objective.prior: {distribution: log_uniform_values, min: 0.01, max: 1.0}
  model.init_args.architecture.latent: {values: [16, 24, 48]}
  model.init_args.architecture.student_layers: {values: [1, 2]}
