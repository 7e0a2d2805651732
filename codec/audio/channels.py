"""From a recording's channels to one: choosing it, or mixing them all."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..arrays import Floats, check_range
from .downmix import Downmix
from .source import AudioSource, Note

_AUDIBLE_PEAK = 3e-3  # -50 dBFS


def pick_channel(source: AudioSource, channel: int) -> AudioSource:
    """Keep one channel, counted from 1."""
    index = check_range("the channel", channel, 1, source.channels) - 1
    blocks = (block[:, index : index + 1] for block in source.blocks)
    return replace(source, channels=1, layout=(), blocks=blocks)


def mix_to_mono(source: AudioSource, note: Note) -> AudioSource:
    """Mix all channels, and say once if any is turned over or left out."""
    downmix = Downmix(source.sample_rate, source.channels, source.layout)

    def blocks() -> Iterator[Floats]:
        unheard = np.flatnonzero(downmix.weights == 0)
        for block in source.blocks:
            was_plain = downmix.turned_at is None
            yield downmix.push(block)
            if was_plain and downmix.turned_at is not None:
                seconds = source.first_sample / source.sample_rate + downmix.turned_at
                note(f"the channels cancel at {seconds:.2f} s, so the inverted one is turned over")
            if np.abs(block[:, unheard]).max(initial=0) > _AUDIBLE_PEAK:
                note(f"channel {unheard[0] + 1} is left out of the mix, as low-frequency effects")
                unheard = unheard[:0]

    return replace(source, channels=1, layout=(), blocks=blocks())
