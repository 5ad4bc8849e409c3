# CIFAR-10 with asymmetric noise: 40% of the trucks, birds, deer, cats and dogs are flipped.
seed_everything: 0
model:
  class_path: lightning_symnoise.models.Classifier
  init_args:
    network:
      class_path: lightning_symnoise.models.CNN
      init_args:
        channels: [32, 64, 128]
data:
  class_path: lightning_symnoise.data.CIFAR10DataModule
  init_args:
    root: data
    batch_size: 128
    noise: asymmetric
    noise_rate: 0.4
trainer:
  max_epochs: 30
