"""Federated learning on Flower: one ClientApp and one ServerApp, in process or deployed."""

import os

# Flower reads these variables at import time.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
