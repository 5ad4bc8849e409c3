# The ensemble of the paper's Section C.1, on digits with 20% of the labels flipped.
seed_everything: 0
model:
  class_path: lightning_symnoise.HSTEnsemble.from_paper
  init_args:
    network: lightning_symnoise.models.MLP
    num_classes: 10
data:
  class_path: lightning_symnoise.data.DigitsDataModule
  init_args:
    batch_size: 64
    noise: symmetric
    noise_rate: 0.2
trainer:
  max_epochs: 60
  log_every_n_steps: 10
