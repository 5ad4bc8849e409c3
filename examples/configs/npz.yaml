# Your own features and labels, saved with numpy.savez("features.npz", x=features, y=labels).
# For another file or other arrays, pass --data.path, --data.feature_key or --data.label_key.
seed_everything: 0
model:
  class_path: lightning_symnoise.models.Classifier
data:
  class_path: lightning_symnoise.data.NPZDataModule
  init_args:
    path: features.npz
    batch_size: 64
    standardize: true
trainer:
  max_epochs: 40
