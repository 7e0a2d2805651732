"""What the host computes for each step of a stage, so that no graph holds a counter.

A stage's cache is a ring of `window_tokens - 1` slots, with token `t` in slot `t % slots`. A step
reads the ring, attends to it and to its own chunk, and only then writes the chunk in.
"""

from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from .blocks import ConvConfig, StageConfig

HIDDEN = -3e4  # exp() of it is exactly 0, and unlike -1e9 it is finite in float16


def ring_slots(stage: StageConfig) -> int:
    return stage.window_tokens - 1


def port_name(block: StageConfig | ConvConfig, *parts: object) -> str:
    """What graphs call a block's input or output, such as `encoder_1_0_keys`."""
    return "_".join([*block.name.split("."), *map(str, parts)])


@cache
def _frequencies(head_width: int, base: float) -> NDArray[np.float64]:
    return np.power(base, -np.arange(0, head_width, 2) / head_width)


def rotation(stage: StageConfig, starts: NDArray[np.int64], tokens: int) -> tuple[Floats, Floats]:
    """RoPE's cosines and sines, each [streams, tokens, head_width / 2]."""
    both = turns(stage, starts, tokens)
    return both.real.copy(), both.imag.copy()


def turns(stage: StageConfig, starts: NDArray[np.int64], tokens: int) -> NDArray[np.complex64]:
    """The same, side by side.

    The angles are float64: float32 ones cannot tell neighbours apart after some hours.
    """
    positions = starts[:, None, None] + np.arange(tokens)[:, None]
    angles = positions * _frequencies(stage.head_width, stage.rope_base)
    return np.asarray(np.exp(1j * angles), np.complex64)


@lru_cache(maxsize=64)
def chunk_mask(window_tokens: int, tokens: int) -> Floats:
    """[tokens, tokens], added to the scores of a chunk against itself."""
    age = np.arange(tokens)[:, None] - np.arange(tokens)
    return np.where((age >= 0) & (age < window_tokens), np.float32(0), np.float32(HIDDEN))


def attention_mask(
    stage: StageConfig, starts: NDArray[np.int64], tokens: int, slots: int
) -> Floats:
    """[streams, 1, tokens, slots + tokens]: the ring's first `slots`, then the chunk."""
    newest = starts[:, None] - 1
    age = (newest - np.arange(slots)) % ring_slots(stage)  # 0 for the token just before the chunk
    seen_by = np.where(age <= newest, ring_slots(stage) - age, 0)  # by this many of the chunk
    mask = np.zeros((len(starts), 1, tokens, slots + tokens), np.float32)
    stream, slot = np.nonzero(seen_by < tokens)  # few, once the ring is full
    hidden = seen_by[stream, slot, None] <= np.arange(tokens)
    mask[stream, 0, :, slot] = hidden * np.float32(HIDDEN)
    mask[..., slots:] = chunk_mask(stage.window_tokens, tokens)
    return mask


def ring_writes(stage: StageConfig, start: int, tokens: int) -> list[tuple[slice, slice]]:
    """Where a chunk goes, as one or two pairs of (slots, tokens of the chunk)."""
    slots = ring_slots(stage)
    first = max(tokens - slots, 0)  # a chunk longer than the ring leaves only its end
    slot = (start + first) % slots
    fits = min(tokens - first, slots - slot)
    writes = [(slice(slot, slot + fits), slice(first, first + fits))]
    if first + fits < tokens:
        writes.append((slice(0, tokens - first - fits), slice(first + fits, tokens)))
    return writes
