"""The feature cache format: one variable-length, memory-mapped array per clip.

A shard is a directory with the concatenated rows of its clips in `rows.bin`, and their lengths,
row shape and dtype in `index.json`.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def write_ragged(directory: Path, clips: Iterable[NDArray[Any]], dtype: DTypeLike) -> None:
    """Write `clips` one at a time, so that a shard may be larger than memory."""
    lengths: list[int] = []
    row_shape: tuple[int, ...] = ()
    with (directory / "rows.bin").open("wb") as file:
        for clip in clips:
            file.write(np.ascontiguousarray(clip, dtype).data)
            lengths.append(len(clip))
            row_shape = clip.shape[1:]
            # Free a long clip before the next one is computed.
            del clip
    index = {"lengths": lengths, "row": row_shape, "dtype": np.dtype(dtype).name}
    (directory / "index.json").write_text(json.dumps(index))


def read_ragged(directories: Sequence[Path]) -> list[NDArray[Any]]:
    """Return a read-only memory-mapped view of each clip in `directories`, in order."""
    clips: list[NDArray[Any]] = []
    for directory in directories:
        index = json.loads((directory / "index.json").read_text())
        shape = (sum(index["lengths"]), *index["row"])
        rows = (
            np.asarray(np.memmap(directory / "rows.bin", index["dtype"], "r", shape=shape))
            if shape[0]
            else np.empty(shape, index["dtype"])
        )
        clips += np.split(rows, np.cumsum(index["lengths"])[:-1])
    return clips
