"""Find and correct wrong training labels in PyTorch Lightning."""
