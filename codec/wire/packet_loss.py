"""Simulated packet loss."""

import random
from collections.abc import Iterator

MAX_LOSS, MAX_BURST = 0.5, 50


def lost_frames(share: float, burst: int = 1, seed: int = 0) -> Iterator[bool]:
    """For ever: whether each frame is lost. `share` of them are, in gaps of `burst` frames."""
    rng = random.Random(seed)
    while True:
        yield False
        if rng.random() < share / (1 - share) / burst:
            yield from [True] * burst
