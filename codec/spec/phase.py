"""The sizes of the phase network, which turns a spectral model's magnitudes into phase steps.

Its weights are a file of their own, `phase.safetensors`. They do not change what codes mean, so
they are not part of the fingerprint. docs/vocoder.md has the arithmetic.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from .blocks import Shape
from .description import ModelConfig

PHASE_FILE = "phase.safetensors"

FFT_SAMPLES = 512
HOP_SAMPLES = 160
FRAME_HOPS = 8
BINS = FFT_SAMPLES // 2 + 1
OVERLAP_SAMPLES = FFT_SAMPLES - HOP_SAMPLES
FRAME_SAMPLES = FRAME_HOPS * HOP_SAMPLES

PHASE_BINS = 128
"""The lowest bins, whose phase is predicted. The others are noise."""
SEEN_BINS = 160
"""The lowest bins, which the network is shown."""
LOG_FLOOR = -9.0
"""The network sees no log magnitude below this. A stream's past starts at it."""
PAST_HOPS = 2
NEIGHBOUR_HOPS = (-2, -1, 1, 2)
"""The hops that each hop is compared with. Those past a frame's end are its last hop."""
FEATURES = 1 + len(NEIGHBOUR_HOPS)

GROUP_BINS = 4
"""The convolutions run over groups of this many bins."""
GROUPS = PHASE_BINS // GROUP_BINS
STEM_BINS = 16
"""The first layer sees a group's own bins and `STEM_MARGIN` more on each side."""
STEM_MARGIN = (STEM_BINS - GROUP_BINS) // 2
DILATIONS = (1, 2, 1, 1)


class Widths(NamedTuple):
    channels: int
    context: int


NARROW = Widths(16, 48)
"""Of `mini`'s network, and of any new one."""
WIDE = Widths(48, 96)
"""Of some users' folders. It takes six times the arithmetic, and scores about the same."""


def widths_of(weights: Mapping[str, Floats]) -> Widths:
    return WIDE if np.shape(weights.get("context.weight", ()))[:1] == (WIDE.context,) else NARROW


def fits(config: ModelConfig) -> bool:
    """Whether a model has the STFT and the frame that the phase network is made for."""
    if config.spectral is None:
        return False
    framing = (config.spectral.fft_samples, config.spectral.hop_samples, config.frame_samples)
    return framing == (FFT_SAMPLES, HOP_SAMPLES, FRAME_SAMPLES)


def tensor_shapes(widths: Widths) -> dict[str, Shape]:
    """The file's tensors. A weight is [outputs, inputs]."""
    channels, context = widths
    layers = {
        "context": (context, SEEN_BINS * FEATURES),
        "modulation": (2 * channels, context),
        "stem": (channels, STEM_BINS * FEATURES),
        **{f"blocks.{index}": (channels, 3 * channels) for index in range(len(DILATIONS))},
        "output": (4 * GROUP_BINS, channels),
    }
    shapes: dict[str, Shape] = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    return shapes | {"hop_bias": (FRAME_HOPS, context), "group_bias": (GROUPS, channels)}
