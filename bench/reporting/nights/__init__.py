"""The HTML report of `bench detect`."""
