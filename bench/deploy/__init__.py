"""Export of trained networks to TFLite, and streaming inference."""
