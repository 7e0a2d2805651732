"""A checkpoint's tensors while a reader renames them, and the conversions that families share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats
from ...errors import ModelError
from ..blocks import ConvConfig, Shape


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

    def take_normalised(self, layer: str, shape: Shape) -> Floats:
        """The weight of a `layer` under weight norm, in either of torch's two namings."""
        names = ("parametrizations.weight.original0", "parametrizations.weight.original1")
        if f"{layer}.weight_g" in self:
            names = ("weight_g", "weight_v")
        gain = self.take(f"{layer}.{names[0]}", (shape[0], 1, 1))
        vector = self.take(f"{layer}.{names[1]}", shape)
        # The fingerprint hashes the result, so it must be the same bits everywhere. A cumulative
        # sum adds in one order; `sum` and `norm` choose theirs by CPU and NumPy release.
        squares = np.cumsum(np.square(vector, dtype=np.float64).reshape(shape[0], -1), axis=1)
        return np.asarray(gain * vector / np.sqrt(squares[:, -1:, None]).astype(np.float32))

    def take_codebook(self, sums: str, usage: str, shape: Shape) -> Floats:
        """One that is stored as its clusters' sums and their sizes."""
        sizes = np.maximum(self.take(usage, shape[:1]), np.float32(1e-5))
        return np.asarray(self.take(sums, shape) / sizes[:, None])

    def put_snake(self, conv: ConvConfig, a: Floats, b: Floats) -> None:
        """`x + sin(a x) ** 2 / b`, before `conv`."""
        self[f"{conv.name}.frequency"] = a
        self[f"{conv.name}.gain"] = 1 / (b + np.float32(1e-9))

    def put_transposed(self, conv: ConvConfig, weight: Floats, bias: Floats | None) -> None:
        """A transposed convolution, whose weight has `transposed_shape`, as `conv`.

        Output `j` of input `t` takes tap `j` of it, and tap `stride + j` of the input before.
        """
        stride = weight.shape[2] // conv.taps
        # [group, input, channel, which input, j] -> [group, channel, j, input, older input first]
        weight = weight.reshape(conv.groups, -1, weight.shape[1], conv.taps, stride)
        weight = weight[:, :, :, ::-1].transpose(0, 2, 4, 1, 3)
        self[f"{conv.name}.weight"] = weight.reshape(conv.out_width, -1, conv.taps)
        if bias is not None:
            self[f"{conv.name}.bias"] = bias.repeat(stride)


def transposed_shape(conv: ConvConfig, stride: int) -> Shape:
    """Of torch's weight for the transposed convolution that `conv` and `Unpatch(stride)` make."""
    return conv.in_width, conv.out_width // stride // conv.groups, conv.taps * stride


def from_bfloat16(halves: NDArray[np.uint16]) -> Floats:
    """NumPy lacks the type, whose bits are a float32's upper half."""
    return (halves.astype(np.uint32) << 16).view(np.float32)
