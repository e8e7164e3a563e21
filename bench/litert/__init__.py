"""Reads, builds, counts and times `.tflite` files."""
