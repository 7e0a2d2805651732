"""Keeps float32 from being rounded to TF32 or bfloat16, either of which changes codes.

torch's switches for that are process-wide. By default it rounds only cuDNN's convolutions, which
`conv1d_by_products` avoids, so under its defaults no switch is ever touched.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..system.locks import ForkSafeLock

_BACKENDS: Any = torch.backends
_SWITCHES = (_BACKENDS.cuda.matmul, _BACKENDS.mkldnn.matmul, _BACKENDS.mkldnn.conv)
_EXACT = "ieee"
_INHERITED = "none"


def conv1d_by_products(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, dilation: int, groups: int
) -> Tensor:
    """`F.conv1d` on [batch, tokens, width], as one matrix product for each group."""
    span = (weight.shape[2] - 1) * dilation + 1
    windows = x.unfold(1, span, stride)[..., ::dilation].unflatten(2, (groups, -1))
    out = torch.einsum("btgik,goik->btgo", windows, weight.unflatten(0, (groups, -1))).flatten(2)
    return out if bias is None else out + bias


class _Suspension:
    """Turns off the switches that the caller turned on, until the last thread inside has left."""

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._calls = 0
        self._suspended: list[tuple[Any, str]] = []

    def enter(self) -> None:
        with self._lock:
            self._calls += 1
            for switch in _SWITCHES:
                if switch.fp32_precision not in (_EXACT, _INHERITED):
                    self._suspended.append((switch, switch.fp32_precision))
                    switch.fp32_precision = _EXACT

    def leave(self) -> None:
        with self._lock:
            self._calls -= 1
            while self._suspended and not self._calls:
                switch, precision = self._suspended.pop(0)
                switch.fp32_precision = _INHERITED  # if that was the cause, it must stay so
                if switch.fp32_precision != precision:
                    switch.fp32_precision = precision


_suspension = _Suspension()


@contextmanager
def exact_products() -> Iterator[None]:
    """Overrule a `set_float32_matmul_precision("high")` or the like, and then put it back."""
    _suspension.enter()
    try:
        yield
    finally:
        _suspension.leave()
