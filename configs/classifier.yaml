# A classifier that survives wrong labels: ddde fit DATA -c classifier --label COLUMN
weights:
  kind: posterior
data:
  class_path: ddde.training.labelled_data.LabelledFilesDataModule
trainer:
  max_epochs: 24
  log_every_n_steps: 20
