"""Windowing, the log-mel front end and waveform augmentation."""
