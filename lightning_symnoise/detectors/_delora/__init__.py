"""Delora, on tokens or on features."""
