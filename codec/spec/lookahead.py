"""What the host computes for each step of a model that looks ahead or adds noise.

Both depend only on a token's place in its stream, so no chunking, fork or backend changes them.
"""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from .blocks import Timing

ENDLESS = 2**62
"""The end of a stream that has not ended."""


def inside(first_frames: Sequence[int], ends: Sequence[int], frames: int, earlier: int) -> Floats:
    """[streams, earlier + frames]: 1 for the frames of a step, and the `earlier` ones before it,
    that lie between their stream's start and its end. A block's late tokens are of those frames.
    """
    numbers = np.add.outer(first_frames, np.arange(-earlier, frames))
    return np.asarray((numbers >= 0) & (numbers < np.array(ends)[:, None]), np.float32)


def noise(timing: Timing, first_frames: Sequence[int], frames: int) -> Floats:
    """[streams, tokens, 1]: a standard normal number for each token of a step.

    SplitMix64 hashes the token's number and rate, and Box-Muller makes that normal.
    """
    rate = timing.tokens_per_frame
    tokens = np.add.outer(np.multiply(first_frames, rate), np.arange(frames * rate))
    bits = (tokens - timing.late_tokens + (rate << 44)).astype(np.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    bits ^= bits >> 31
    radius = np.sqrt(-2 * np.log(((bits >> 40) + 1) / 2**24))
    return np.asarray(radius * np.cos((bits & 0xFFFFFF) * (2 * np.pi / 2**24)), "f4")[..., None]
