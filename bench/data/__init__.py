"""Dataset readers, audio decoding, splits, the dataset audit and downloads."""
