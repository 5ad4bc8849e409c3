# CIFAR-10 with crowd workers' labels (CIFAR-10N, Wei et al., 2022; CC BY-NC 4.0).
seed_everything: 0
model:
  class_path: lightning_symnoise.models.Classifier
  init_args:
    network:
      class_path: lightning_symnoise.models.CNN
      init_args:
        channels: [32, 64, 128]
data:
  class_path: lightning_symnoise.data.CIFAR10NDataModule
  init_args:
    root: data
    batch_size: 128
    labels: random1 # or aggregate, random2, random3, worst
trainer:
  max_epochs: 30
