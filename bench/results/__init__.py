"""The results format, its statistics and the gate."""
