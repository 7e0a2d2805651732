"""Reads the tensors in a file from `torch.save`, without torch, and runs nothing that is in it.

The file is a zip of raw arrays, whose index is a pickle. A pickle can call only what `find_class`
hands it, and here that is a dictionary and a function that makes a view of an array.
"""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ModelError
from .readers.tensors import StoredTensors, from_bfloat16

_INDEX = "data.pkl"
_BFLOAT16 = "<u2"
_DTYPES = {"FloatStorage": "<f4", "HalfStorage": "<f2", "BFloat16Storage": _BFLOAT16}


def read_torch_zip(path: Path) -> StoredTensors:
    """From a state dict: tensors by their names."""
    try:
        with zipfile.ZipFile(path) as archive:
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
                raise ValueError("it is compressed, which torch's files never are")
            folder = archive.namelist()[0].partition("/")[0]
            with archive.open(f"{folder}/{_INDEX}") as index:
                tensors = StoredTensors(_Unpickler(index, archive, folder).load())
        if not all(isinstance(k, str) and isinstance(x, np.ndarray) for k, x in tensors.items()):
            raise ValueError("it holds more than tensors")
    except Exception as error:  # a damaged pickle may raise nearly anything
        raise ModelError(f"{path}: cannot read the weights as torch's zip ({error})") from error
    return tensors


class _Unpickler(pickle.Unpickler):
    def __init__(self, index: IO[bytes], archive: zipfile.ZipFile, folder: str) -> None:
        super().__init__(index)
        self._archive = archive
        self._folder = folder
        self._storages: dict[str, NDArray[Any]] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _view(*arguments[:4])  # a pickle may change what it is given
        if module == "torch" and name in _DTYPES:
            return _DTYPES[name]
        raise ValueError(
            f"it asks for {f'{module}.{name}':.80}, and no code in a checkpoint is run"
        )

    def persistent_load(self, pid: Any) -> NDArray[Any]:
        _, dtype, key, *_ = pid
        if dtype not in _DTYPES.values():
            raise ValueError("it names no known type of number")
        if key not in self._storages:
            values = np.frombuffer(self._archive.read(f"{self._folder}/data/{key}"), dtype)
            self._storages[key] = from_bfloat16(values) if dtype == _BFLOAT16 else values
        return self._storages[key]


def _view(storage: NDArray[Any], offset: int, shape: list[int], strides: list[int]) -> NDArray[Any]:
    """NumPy checks that it lies within `storage`."""
    unit = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * unit, [s * unit for s in strides])
