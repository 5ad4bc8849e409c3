# MNIST with 20% of the labels flipped, and the paper's MLP.
seed_everything: 0
model:
  class_path: lightning_symnoise.models.Classifier
  init_args:
    network:
      class_path: lightning_symnoise.models.MLP
      init_args:
        hidden: [128, 64]
    optimizer:
      class_path: torch.optim.Adam
      init_args:
        lr: 0.001
data:
  class_path: lightning_symnoise.data.MNISTDataModule
  init_args:
    root: data
    noise: symmetric
    noise_rate: 0.2
trainer:
  max_epochs: 100
