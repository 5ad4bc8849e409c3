# The schedule of the paper's Section C.1: SGD at rate 1.1, divided by 1.1 every 1,500 epochs,
# until the training loss is zero. It takes hours; pass --trainer.max_epochs for a shorter run.
#
# C.1 also names a target of 30,579 epochs at rate 1.6e-3. Its rule never gets there: by that
# epoch the rate has been divided 20 times, to 0.16. This config follows the rule, and takes
# 30,579 as its cap.
seed_everything: 0
model:
  class_path: lightning_symnoise.models.Classifier
  init_args:
    network: lightning_symnoise.models.MLP
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 1.1
    scheduler:
      class_path: torch.optim.lr_scheduler.StepLR
      init_args:
        step_size: 1500
        gamma: 0.9090909090909091 # 1 / 1.1
data:
  class_path: lightning_symnoise.data.MNISTDataModule
  init_args:
    root: data
    noise: symmetric
    noise_rate: 0.2
trainer:
  max_epochs: 30579
  callbacks:
    # The paper's own test: one fixed model predicts after each epoch, and every epoch votes.
    - class_path: lightning_symnoise.CRTCallback
      init_args:
        window: all
        sweep: true
    # Cross-entropy never is exactly zero. Under this mean, the 60,000 losses add up to less
    # than ln 2, so every sample is classified as its label.
    - class_path: lightning.pytorch.callbacks.EarlyStopping
      init_args:
        monitor: train_loss
        stopping_threshold: 1.0e-5
        patience: 30579
        check_on_train_epoch_end: true
