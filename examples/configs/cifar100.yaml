# CIFAR-100 with 20% of the labels flipped.
seed_everything: 0
model:
  class_path: lightning_symnoise.models.Classifier
  init_args:
    network:
      class_path: lightning_symnoise.models.CNN
      init_args:
        channels: [64, 128, 256]
data:
  class_path: lightning_symnoise.data.CIFAR100DataModule
  init_args:
    root: data
    batch_size: 128
    noise: symmetric
    noise_rate: 0.2
trainer:
  max_epochs: 30
