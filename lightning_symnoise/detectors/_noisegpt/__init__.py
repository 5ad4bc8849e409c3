"""NoiseGPT, and its stand-in for features."""
