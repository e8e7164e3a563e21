"""Read a PyTorch state dict without PyTorch and without executing code from the file.

The file is a zip archive of one pickle and the raw storages. The pickle may reference only
`OrderedDict` and tensor records: any other global is rejected before it is imported.
"""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_UNCOMPRESSED_BYTES = 1_000_000_000
_STORAGE_DTYPES = {
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "DoubleStorage": "<f8",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
}


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile, pickle_name: str) -> None:
        super().__init__(archive.open(pickle_name))
        self.archive, self.storage_directory = archive, pickle_name.removesuffix(".pkl")
        self.storages: dict[str, bytes] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            # Return a new function for each reference: a pickle can set attributes on its globals.
            return lambda storage, offset, shape, strides, *_: _create_tensor_view(
                storage, offset, shape, strides
            )
        if module == "torch" and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        raise ValueError(f"the pickle references {module}.{name}, but only tensors are allowed")

    def persistent_load(self, pid: Any) -> tuple[bytes, str]:
        _, dtype, key, *_ = pid
        if key not in self.storages:
            self.storages[key] = self.archive.read(f"{self.storage_directory}/{key}")
        return self.storages[key], dtype


def _create_tensor_view(
    storage: tuple[bytes, str], offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> NDArray[Any]:
    """`offset` and `strides` count elements. NumPy rejects a view that exceeds its buffer."""
    buffer, dtype = storage
    if dtype not in _STORAGE_DTYPES.values() or not isinstance(buffer, bytes):
        raise ValueError("a tensor's storage is not a buffer of a supported numeric dtype")
    item_size = np.dtype(dtype).itemsize
    return np.ndarray(
        shape, dtype, buffer, offset * item_size, [stride * item_size for stride in strides]
    )


def read_state_dict(path: Path) -> dict[str, NDArray[Any]]:
    """Raise `ValueError` unless `path` contains a mapping of names to tensors."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise ValueError(
                    f"the uncompressed archive exceeds {MAX_UNCOMPRESSED_BYTES:,} bytes"
                )
            [pickle_name] = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            state_dict = _RestrictedUnpickler(archive, pickle_name).load()
    except (zipfile.BadZipFile, pickle.PickleError, EOFError, TypeError, LookupError) as error:
        raise ValueError(f"the file is not a PyTorch state dict ({error})") from error
    if not isinstance(state_dict, dict) or not all(
        isinstance(v, np.ndarray) for v in state_dict.values()
    ):
        raise ValueError("the pickle is not a mapping of names to tensors")
    return dict(state_dict)
