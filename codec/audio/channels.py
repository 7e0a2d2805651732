"""From a recording's channels to one: choosing it, or mixing by the loudspeaker layout."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..arrays import Floats, check_range
from .source import AudioSource, Note

_FRONT_PAIR = ("FL", "FR")
_CANCELLED_POWER = 0.1  # of what unrelated channels would give: 10 dB down
_AUDIBLE_POWER = 1e-6  # -60 dBFS


def pick_channel(source: AudioSource, channel: int) -> AudioSource:
    """Keep one channel, counted from 1."""
    index = check_range("the channel", channel, 1, source.channels) - 1
    blocks = (block[:, index : index + 1] for block in source.blocks)
    return replace(source, channels=1, layout=(), blocks=blocks)


def mix_weights(channels: int, layout: tuple[str, ...]) -> Floats:
    """[channels], summing to 1 so that the mix cannot clip. With no layout, they are equal.

    The proportions are ITU-R BS.775's for 5.1: the centre, the front pair 3 dB below it, the
    surrounds 6 dB below it, and no low-frequency effects. Further surrounds share those two's part.
    """
    if channels <= 2 or not layout:
        return np.full(channels, 1 / channels, np.float32)
    named = {"FC": 1.0, "LFE": 0.0, "LFE2": 0.0} | dict.fromkeys(_FRONT_PAIR, 0.5**0.5)
    surrounds = sum(speaker not in named for speaker in layout)
    weights = np.array([named.get(speaker, 1 / max(surrounds, 2)) for speaker in layout])
    return np.asarray(weights / weights.sum(), np.float32)


def mix_to_mono(source: AudioSource, note: Note) -> AudioSource:
    """Mix all channels, and say if they cancel each other."""
    weights = mix_weights(source.channels, source.layout)

    def blocks() -> Iterator[Floats]:
        watch = _MixWatch(weights, source, note)
        for block in source.blocks:
            with np.errstate(all="ignore"):  # the encoder refuses NaN and infinities
                mono = block @ weights[:, None]
                watch.observe(block, mono)
            yield mono
        watch.judge()

    return replace(source, channels=1, layout=(), blocks=blocks())


class _MixWatch:
    """Compares the mix with its channels, about a second at a time, and says each loss once."""

    def __init__(self, weights: Floats, source: AudioSource, note: Note) -> None:
        self._weights = weights
        self._rate = source.sample_rate
        self._note = note
        self._start = source.first_sample
        self._samples = 0
        self._energies = np.zeros(len(weights))
        self._mix_energy = 0.0
        self._said_cancel = False
        self._said_effects = False

    def observe(self, block: Floats, mono: Floats) -> None:
        self._samples += len(block)
        self._energies += np.einsum("sc,sc->c", block, block)
        self._mix_energy += float(np.square(mono).sum())
        if self._samples >= self._rate:
            self.judge()

    def judge(self) -> None:
        audible = _AUDIBLE_POWER * self._samples
        unrelated = float(self._energies @ np.square(self._weights))
        cancels = unrelated > audible and self._mix_energy < _CANCELLED_POWER * unrelated
        if cancels and not self._said_cancel:
            self._said_cancel = True
            self._note(
                f"the channels cancel in the mix, from {self._start / self._rate:.2f} s (one is "
                "inverted); choose one with --channel"
            )
        effects = np.flatnonzero((self._weights == 0) & (self._energies > audible))
        if effects.size and not self._said_effects:
            self._said_effects = True
            self._note(
                f"channel {effects[0] + 1} is left out of the mix, as low-frequency effects; "
                "--channel can choose it"
            )
        self._start += self._samples
        self._samples = 0
        self._energies[:] = 0
        self._mix_energy = 0
