"""Write state dicts in PyTorch's zip format, without PyTorch."""

import io
import pickle
import sys
import types
import zipfile
from collections import OrderedDict
from unittest import mock

import numpy as np


class TensorRecord:
    """A pickled tensor. `offset`, `shape` and `strides` accept invalid values, for error tests."""

    def __init__(self, array, offset=0, shape=None, strides=None):
        self.array = np.ascontiguousarray(array, "<f4")
        element_strides = tuple(byte_stride // 4 for byte_stride in self.array.strides)
        self.view = offset, shape or self.array.shape, strides or element_strides

    def __reduce__(self):
        rebuild_tensor = sys.modules["torch._utils"]._rebuild_tensor_v2
        return rebuild_tensor, (self.array, *self.view, False, OrderedDict())


def write_checkpoint(path, state_dict):
    def rebuild_tensor():
        pass

    torch, utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
    rebuild_tensor.__module__, rebuild_tensor.__qualname__ = "torch._utils", "_rebuild_tensor_v2"
    utils._rebuild_tensor_v2 = rebuild_tensor
    torch.FloatStorage = type("FloatStorage", (), {"__module__": "torch"})
    storages = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, np.ndarray):
                return None
            storages.append(value)
            return "storage", torch.FloatStorage, str(len(storages) - 1), "cpu", value.size

    pickle_buffer = io.BytesIO()
    tensors = {
        name: TensorRecord(value) if isinstance(value, np.ndarray) else value
        for name, value in state_dict.items()
    }
    with mock.patch.dict(sys.modules, {"torch": torch, "torch._utils": utils}):
        Pickler(pickle_buffer, 2).dump(OrderedDict(tensors))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle_buffer.getvalue())
        for key, storage in enumerate(storages):
            archive.writestr(f"archive/data/{key}", storage.tobytes())
    return path
