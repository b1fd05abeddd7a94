# What ddde fit uses for a folder of images.
model:
  method: auto
data:
  class_path: ddde.training.image_data.ImageFolderDataModule
trainer:
  log_every_n_steps: 20
