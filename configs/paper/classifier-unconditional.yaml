# The unconditional DDDE row of the paper's Table 1: first the density, then the classifier.
weights:
  kind: unconditional
model:
  hidden: [1024, 1024]
  learning_rate: 1.0e-4
  adam_betas: [0.5, 0.999]
  decay: 0.97
  decay_epochs: 2
  polyak: 0.999
data:
  class_path: ddde.training.labelled_data.ImageSetDataModule
  init_args:
    name: mnist
    batch_size: 100
trainer:
  max_epochs: 200
