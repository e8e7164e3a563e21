"""Re-exports the ClientApp and ServerApp, which Flower loads from a module in the project."""

from bench.api.flower import client, server

__all__ = ["client", "server"]
