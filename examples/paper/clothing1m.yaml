# Clothing1M (Xiao et al., 2015) under its own noisy labels. Run it from the repository's root.
# docs/paper.md says what it needs.
seed_everything: 0
model:
  class_path: lightning_symnoise.models.Classifier
  init_args:
    num_classes: 14
    network:
      class_path: lightning_symnoise.models.CNN
      init_args:
        in_channels: 3
data:
  class_path: examples.paper.clothing1m.Clothing1MDataModule
  init_args:
    root: data/clothing1m
    side: 64
    batch_size: 128
    num_workers: 4
trainer:
  max_epochs: 30
  callbacks:
    - class_path: lightning_symnoise.CRTCallback
      init_args:
        ids: path
