# What ddde fit uses for a table. The model and its training are sized to the data.
model:
  method: auto
data:
  class_path: ddde.training.table_data.TableDataModule
trainer:
  log_every_n_steps: 20
