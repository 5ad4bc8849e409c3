# The digits run, with its curves and its table of suspects in Weights & Biases.
# Without an account, set WANDB_MODE=offline.
seed_everything: 0
model:
  class_path: lightning_symnoise.models.Classifier
data:
  class_path: lightning_symnoise.data.DigitsDataModule
  init_args:
    batch_size: 64
    noise: symmetric
    noise_rate: 0.2
trainer:
  max_epochs: 60
  log_every_n_steps: 10
  logger:
    class_path: lightning.pytorch.loggers.WandbLogger
    init_args:
      project: symnoise
