"""Recording the validation and test steps."""
