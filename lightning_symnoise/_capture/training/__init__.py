"""Recording the training steps, or a sweep after each epoch."""
