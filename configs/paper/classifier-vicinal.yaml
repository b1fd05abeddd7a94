# Table 1's network, trained on draws from a density around each image. This departs from the paper.
weights:
  kind: none
model:
  hidden: [1024, 1024]
  local_spread: 0.8
  isotropic_spread: 0.3
  label_smoothing: 0.1
  learning_rate: 7.0e-4
  schedule: trapezoid
data:
  class_path: ddde.training.labelled_data.ImageSetDataModule
  init_args:
    name: mnist
    batch_size: 250
trainer:
  max_epochs: 160
