"""The Python API: one module per subcommand. Progress is logged to the `bench` logger."""
