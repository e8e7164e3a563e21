"""Pure metric functions, and the registry that describes each metric."""
