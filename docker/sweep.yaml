# wandb sweep docker/sweep.yaml, then wandb agent SWEEP_ID on each host.
project: ddde
method: bayes
metric:
  name: val/nll
  goal: minimize
parameters:
  model.learning_rate:
    distribution: log_uniform_values
    min: 1.0e-4
    max: 1.0e-2
  model.beta:
    values: [0.9, 0.99, 0.9999]
  model.objective:
    values: [dv, nwj]
  data.uniform_size:
    values: [64, 256]
command: [ddde, fit, -c, paper/gmm, "${args}"]
