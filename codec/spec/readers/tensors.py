"""A checkpoint's tensors while a reader renames them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats
from ...errors import ModelError
from ..blocks import Shape


class StoredTensors(dict[str, NDArray[Any]]):
    def take(self, name: str, shape: Shape) -> Floats:
        """Remove a tensor and return it as float32, or say what is wrong with it."""
        if name not in self:
            raise ModelError(f"tensor {name} is missing")
        tensor = self.pop(name)
        if tensor.shape != shape:
            raise ModelError(f"tensor {name} has shape {list(tensor.shape)}, not {list(shape)}")
        if tensor.dtype.kind != "f":
            raise ModelError(f"tensor {name} is {tensor.dtype}, not floating point")
        return tensor.astype(np.float32, copy=False)
