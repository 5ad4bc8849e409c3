# Delora through peft, on digits with 20% of the labels flipped. The untrained MLP keeps this free
# of downloads. For real use, name a function of yours that loads a pretrained encoder as `network`,
# leave out `target_modules`, and name your own data module.
seed_everything: 0
model:
  class_path: lightning_symnoise.HSTEnsemble
  init_args:
    members:
      - class_path: lightning_symnoise.detectors.Delora
        init_args:
          network:
            class_path: lightning_symnoise.models.MLP
            init_args:
              in_features: 64
          num_classes: 10
          target_modules: [layers.1, layers.3]
data:
  class_path: lightning_symnoise.data.DigitsDataModule
  init_args:
    batch_size: 64
    noise: symmetric
    noise_rate: 0.2
trainer:
  max_epochs: 60
  log_every_n_steps: 10
