"""The error for a run that fails on valid input."""


class RunError(Exception):
    """A job or command failed although its input was valid. The message gives the cause."""
