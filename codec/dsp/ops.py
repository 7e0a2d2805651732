"""The few real-valued tensor operations that every runtime has, and their NumPy form.

Arithmetic that is written over `Ops` runs at once in NumPy, or is traced into an ONNX graph, a
`torch.export` program or a Core ML package.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..arrays import Floats

Value = Any
"""A runtime's tensor, with `+ - * / @`. Its first axis is the streams, or 1 for a constant."""


class Complex(NamedTuple):
    real: Value
    imag: Value

    def times(self, other: "Complex") -> "Complex":
        real = self.real * other.real - self.imag * other.imag
        return Complex(real, self.real * other.imag + self.imag * other.real)

    def scaled(self, factor: Value) -> "Complex":
        return Complex(self.real * factor, self.imag * factor)

    def power(self) -> Value:
        return self.real * self.real + self.imag * self.imag


class Ops(Protocol):
    """A runtime subclasses this. It may also replace the last four, which are built of the rest."""

    is_traced: bool = True
    """A traced graph does best with few nodes, even if they take more arithmetic."""

    def constant(self, values: np.ndarray) -> Value: ...
    def exp(self, x: Value) -> Value: ...
    def log(self, x: Value) -> Value: ...
    def sqrt(self, x: Value) -> Value: ...
    def gelu(self, x: Value) -> Value: ...
    def clip(self, x: Value, low: float, high: float) -> Value: ...
    def minimum(self, x: Value, y: Value) -> Value: ...
    def concat(self, parts: Sequence[Value], axis: int) -> Value: ...
    def slice(self, x: Value, axis: int, start: int, stop: int) -> Value: ...

    def max(self, x: Value) -> Value:
        """Over the last axis, which is kept."""

    def reshape(self, x: Value, *shape: int) -> Value:
        """`shape` leaves out the streams."""

    def pad(self, x: Value, axis: int, before: int, after: int) -> Value:
        """With zeros. `axis` counts from the end."""

    def rows(self, table: Value, indices: Value) -> Value:
        """`table[indices]`, for whole numbers that are held as floats."""

    # These work along the last axis, of `size` values. For the FFTs, that is the samples' count.

    def shift(self, x: Value, places: int, size: int) -> Value:
        """Moves each value up by `places`, or down if that is negative. Zeros fill the gap."""
        up, down = max(places, 0), max(-places, 0)
        return self.pad(self.slice(x, -1, down, size - up), -1, up, down)

    def running_product(self, z: Complex, size: int) -> Complex:
        """At each place, the product of all the values before it."""

        def shifted(z: Complex, span: int) -> Complex:
            ones = self.constant(np.arange(size) < span)
            return Complex(self.shift(z.real, span, size) + ones, self.shift(z.imag, span, size))

        product = shifted(z, 1)
        for power in range((size - 1).bit_length()):
            product = product.times(shifted(product, 1 << power))
        return product

    def rfft(self, x: Value, size: int) -> Complex:
        dft = np.fft.rfft(np.eye(size))
        return Complex(x @ self.constant(dft.real), x @ self.constant(dft.imag))

    def irfft(self, z: Complex, size: int) -> Value:
        basis = np.eye(size // 2 + 1)
        return self.concat(z, -1) @ self.constant(np.fft.irfft(np.vstack([basis, 1j * basis])))


class NumpyOps(Ops):
    is_traced = False

    def constant(self, values: np.ndarray) -> Floats:
        return np.asarray(values, np.float32)

    def exp(self, x: Floats) -> Value:
        return np.exp(x)

    def log(self, x: Floats) -> Value:
        return np.log(x)

    def sqrt(self, x: Floats) -> Value:
        return np.sqrt(x)

    def gelu(self, x: Floats) -> Value:
        """NumPy has no erf, so this is formula 7.1.26 of Abramowitz and Stegun, good to 1e-7."""
        size = np.abs(x)
        t = 1 / (1 + 0.231641883 * size)
        series = 0.127414796 + t * (
            -0.142248368 + t * (0.71070687 + t * (-0.72657601 + t * 0.53070271))
        )
        return np.maximum(x, 0) - size * t * series * np.exp(-0.5 * x * x)

    def clip(self, x: Floats, low: float, high: float) -> Value:
        return x.clip(low, high)

    def minimum(self, x: Floats, y: Floats) -> Value:
        return np.minimum(x, y)

    def concat(self, parts: Sequence[Floats], axis: int) -> Floats:
        return np.concatenate(parts, axis)

    def slice(self, x: Floats, axis: int, start: int, stop: int) -> Floats:
        return x[:, start:stop] if axis == 1 else x[_along(axis % x.ndim, start, stop)]

    def max(self, x: Floats) -> Value:
        return x.max(axis=-1, keepdims=True)

    def reshape(self, x: Floats, *shape: int) -> Floats:
        return x.reshape(-1, *shape)

    def pad(self, x: Floats, axis: int, before: int, after: int) -> Floats:
        shape = list(x.shape)  # np.pad takes ten times as long
        shape[axis] += before + after
        padded = np.zeros(shape, np.float32)
        padded[_along(axis % x.ndim, before, before + x.shape[axis])] = x
        return padded

    def rows(self, table: Floats, indices: Floats) -> Floats:
        return table[indices.astype(np.intp)]

    def shift(self, x: Floats, places: int, size: int) -> Floats:
        shifted = np.zeros(x.shape, np.float32)
        if places > 0:
            shifted[..., places:] = x[..., :-places]
        else:
            shifted[..., : size + places] = x[..., -places:]
        return shifted

    def running_product(self, z: Complex, size: int) -> Complex:
        product = np.ones(z.real.shape, np.complex64)
        np.cumprod(_joined(z)[..., :-1], axis=-1, out=product[..., 1:])
        return _parted(product)

    def rfft(self, x: Floats, size: int) -> Complex:
        return _parted(np.fft.rfft(x))

    def irfft(self, z: Complex, size: int) -> Floats:
        return np.asarray(np.fft.irfft(_joined(z)), np.float32)


def _along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(start, stop),)


def _joined(z: Complex) -> np.ndarray:
    joined = np.empty(z.real.shape, np.complex64)
    joined.real, joined.imag = z
    return joined


def _parted(z: np.ndarray) -> Complex:
    return Complex(z.real.astype(np.float32), z.imag.astype(np.float32))
