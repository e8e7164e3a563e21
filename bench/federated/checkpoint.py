"""Checkpoints of the server and client state after a round, for resuming a run."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context

from bench.federated.server import ServerState
from bench.files import write_atomically


def save_checkpoint(
    path: Path, server_state: ServerState, client_contexts: Mapping[int, Context]
) -> None:
    arrays_by_owner = {"server": server_state.weights} | {
        str(node_id): context.state.array_records["state"].to_numpy_ndarrays()
        for node_id, context in client_contexts.items()
        if "state" in context.state
    }
    arrays = {
        f"{name}/{index}": array
        for name, owner_arrays in arrays_by_owner.items()
        for index, array in enumerate(owner_arrays)
    }
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, history=json.dumps(server_state.history), **arrays)
    write_atomically(path, file.getvalue())


def restore_checkpoint(
    path: Path, server_state: ServerState, client_contexts: Mapping[int, Context]
) -> None:
    """Load `path` into `server_state` and `client_contexts`, unless it is missing or corrupt."""
    try:
        with np.load(path) as file:
            arrays = dict(file)
        history = json.loads(str(arrays.pop("history")))
    except OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile:
        return
    arrays_by_owner: dict[str, list[np.ndarray]] = {}
    for name, array in arrays.items():
        arrays_by_owner.setdefault(name.partition("/")[0], []).append(array)
    server_state.weights, server_state.history = arrays_by_owner.pop("server"), history
    for node_id, state in arrays_by_owner.items():
        client_contexts[int(node_id)].state["state"] = ArrayRecord(state)
