"""Report generation. This package reads only results."""
