# A correlated Gaussian (Fig. 1), with the hyperparameters of the paper's Section 5.
model:
  method: paper
  hidden: [512, 512]
  learning_rate: 1.0e-3
  decay: 0.31622776601683794
  decay_epochs: 50
  beta: 0.9999
  epsilon: 1.0e-20
data:
  class_path: ddde.training.paired.ToyDataModule
  init_args:
    name: correlated
    rows: 2048
    batch_size: 32
    uniform_size: 64
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 20
