seed_everything: 0
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 1
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 20
  enable_checkpointing: false
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  classifier: null
  hidden:
  - 4
  dropout: 0.0
  label_smoothing: 0.0
  confidence_penalty: 0.0
  learning_rate: 0.001
  adam_betas:
  - 0.9
  - 0.999
  decay: 0.97
  decay_epochs: 2
  polyak: 0.999
data:
  class_path: ddde.training.labelled_data.LabelledFilesDataModule
  init_args:
    path: FOLDER/animals.csv
    label: animal
    ignore: null
    kinds: null
    missing: null
    decimal: null
    date_order: null
    backbone: vit_small_patch14_dinov2.lvd142m
    weights: null
    side: null
    batch_size: 100
    seed: 0
wandb:
  enabled: false
  project: null
  group: null
  share_data: false
  log_model: false
ckpt_path: null
weights:
  kind: posterior
  tempering: 1.0
  density_steps: null
  reuse: null
