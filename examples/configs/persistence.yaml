# Stops once neural persistence has not risen for 15 epochs. It needs no validation set.
seed_everything: 0
model:
  class_path: lightning_symnoise.models.Classifier
  init_args:
    network: lightning_symnoise.models.MLP
data:
  class_path: lightning_symnoise.data.DigitsDataModule
  init_args:
    batch_size: 64
    noise: symmetric
    noise_rate: 0.2
trainer:
  max_epochs: 300
  log_every_n_steps: 10
  callbacks:
    - class_path: lightning_symnoise.PersistenceCallback
    - class_path: lightning.pytorch.callbacks.EarlyStopping
      init_args:
        monitor: persistence/mean
        mode: max
        patience: 15
