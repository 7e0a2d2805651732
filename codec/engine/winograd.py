"""The weights' side of Winograd's F(4, 3), for csrc/winograd.c."""

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from .storage import Format
from .writer import ProgramWriter

RUN_OUTPUTS = 4
WIDTH_MULTIPLE = 16

_TAPS_TO_POINTS = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)


def write_fast_convolution(
    out: ProgramWriter, weight: Floats, taps: int, bias: ArrayLike, storage: Format
) -> None:
    """`weight` is [outputs, taps * inputs], with two taps or three."""
    by_tap = weight.reshape(len(weight), taps, -1)
    out.words(len(weight))
    for at_point in np.tensordot(_TAPS_TO_POINTS[: taps + 3, :taps], by_tap, (1, 1)):
        out.matrix(at_point, storage)
    out.floats(np.broadcast_to(bias, len(weight)))
