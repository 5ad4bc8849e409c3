# NoiseGPT alone, on CIFAR-10 with crowd workers' labels (CIFAR-10N, Wei et al., 2022; CC BY-NC 4.0).
# It downloads the model, and takes days without a GPU. Run it again to go on from its answers.
seed_everything: 0
model:
  class_path: lightning_symnoise.HSTEnsemble
  init_args:
    members:
      - class_path: lightning_symnoise.detectors.NoiseGPT
        init_args:
          network: lightning_symnoise.models.CNN
          num_classes: 10
          class_names: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
          model: HuggingFaceTB/SmolVLM-256M-Instruct
          cache: runs/noisegpt
data:
  class_path: lightning_symnoise.data.CIFAR10NDataModule
  init_args:
    root: data
    batch_size: 128
    labels: random1
trainer:
  max_epochs: 30
