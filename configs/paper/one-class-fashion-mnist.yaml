# One cell of the paper's Table 2. Choose the class with --data.normal_class.
model:
  method: paper
  critic: conv
  # In one batch, BatchNorm leaves this critic little better than chance on half of the classes.
  separate_batches: true
  learning_rate: 1.0e-4
  adam_betas: [0.5, 0.999]
  weight_decay: 1.0e-4
  decay: 0.1
  decay_epochs: 75
data:
  class_path: ddde.training.image_data.OneClassDataModule
  init_args:
    name: fashion-mnist
    normal_class: 0
    batch_size: 200
    uniform_size: 500
trainer:
  max_epochs: 100
  limit_val_batches: 0
