# T-Finance (Tang et al., 2022), with 20% of the fraud labelled benign. Run it from the
# repository's root. docs/paper.md says what it needs.
seed_everything: 0
model:
  class_path: lightning_symnoise.models.Classifier
  init_args:
    network: lightning_symnoise.models.MLP
data:
  class_path: examples.paper.tfinance.TFinanceDataModule
  init_args:
    path: data/tfinance
    batch_size: 64
    noise: one_sided
    noise_rate: 0.2
trainer:
  max_epochs: 30
  callbacks:
    # As in the paper, a label of fraud is right wherever it is given.
    - class_path: lightning_symnoise.CRTCallback
      init_args:
        trusted_classes: [fraud]
