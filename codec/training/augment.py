"""Turns a few studio voices into many voices, rooms, microphones and levels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ..arrays import Floats
from ..dsp.acoustics import room_response
from .corpus import Corpus


class Augmentation(NamedTuple):
    speed_range: tuple[float, float] = (-0.26, 0.2)
    """The natural logs of the slowest and the fastest playback."""
    room_share: float = 0.15
    noise_share: float = 0.4
    snr_db: tuple[float, float, float] = (8, 40, 52)
    """The lowest, the likeliest and the highest, where there is noise."""


USUAL = Augmentation()


def _amplitude(decibels: float) -> float:
    return float(10 ** (decibels / 20))


def _equalizer(rng: np.random.Generator, hertz: NDArray[np.float64], spread_db: float) -> Floats:
    knots = np.linspace(0, np.sqrt(hertz[-1]), 9) ** 2
    return np.interp(hertz, knots, 10 ** (rng.normal(0, spread_db, 9) / 20)).astype(np.float32)


def draw_crop(
    corpus: Corpus, rng: np.random.Generator, samples: int, augmentation: Augmentation = USUAL
) -> Floats:
    """One augmented excerpt of [samples]. A few are silent, or muted part of the way."""
    if rng.random() < 0.005:
        return np.zeros(samples, np.float32)
    margin = samples // 16  # which the wrap-around spoils
    length = samples + 2 * margin
    source = corpus.draw(rng, draw_length(rng, length, augmentation))
    crop = recorded(source, length, corpus.sample_rate, rng, augmentation)[margin:-margin]
    if rng.random() < 0.06:  # a mute button
        cut = rng.integers(samples)
        crop[slice(cut) if rng.random() < 0.5 else slice(cut, None)] = 0
    return crop


def draw_length(rng: np.random.Generator, samples: int, augmentation: Augmentation = USUAL) -> int:
    """How much audio to stretch or squeeze into `samples`, which makes a new voice of it."""
    return int(fft.next_fast_len(int(samples * np.exp(rng.uniform(*augmentation.speed_range)))))


def recorded(
    dry: Floats,
    length: int,
    rate: int,
    rng: np.random.Generator,
    augmentation: Augmentation = USUAL,
) -> Floats:
    """`dry`, resampled to `length`, as some microphone hears it. The filters wrap around."""
    hertz = fft.rfftfreq(length, 1 / rate)
    source = fft.rfft(dry)[: len(hertz)]
    spectrum = np.pad(source, (0, len(hertz) - len(source))) * _equalizer(rng, hertz, 4)
    if rng.random() < augmentation.room_share:
        room = room_response(rng, rate, rng.uniform(0.1, 0.6), rng.uniform(2, 18))
        spectrum *= fft.rfft(room, length)
    if rng.random() < augmentation.noise_share:
        noise = rng.standard_normal(2 * len(hertz), np.float32).view(np.complex64)
        noise *= _equalizer(rng, hertz, 5) * (1 + hertz / 100) ** -rng.uniform(0, 1.2)
        level = 0.05 * _amplitude(-rng.triangular(*augmentation.snr_db))
        spectrum += noise * (level * length / np.sqrt(2) / np.linalg.norm(noise))
    if rng.random() < 0.06:  # a telephone line
        spectrum *= np.interp(hertz, [rng.uniform(-100, 200), 300, 3400, 4000], [0, 1, 1, 0])

    audio: Floats = fft.irfft(spectrum, length).astype(np.float32)
    audio *= _amplitude(rng.triangular(-26, 2, 10))
    if rng.random() < 0.6:
        audio += rng.standard_normal(length, np.float32) * _amplitude(rng.uniform(-96, -60))
    return np.clip(audio, -1, 1)
