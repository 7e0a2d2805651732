"""Turns a few studio voices into many voices, rooms, microphones and levels."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ..arrays import Floats
from ..rooms import room_response
from .corpus import Corpus


def _amplitude(decibels: float) -> float:
    return float(10 ** (decibels / 20))


def _equalizer(rng: np.random.Generator, hertz: NDArray[np.float64], spread_db: float) -> Floats:
    knots = np.linspace(0, np.sqrt(hertz[-1]), 9) ** 2
    return np.interp(hertz, knots, 10 ** (rng.normal(0, spread_db, 9) / 20)).astype(np.float32)


def draw_crop(corpus: Corpus, rng: np.random.Generator, samples: int) -> Floats:
    """One augmented excerpt of [samples]."""
    if rng.random() < 0.005:
        return np.zeros(samples, np.float32)
    # All filtering happens in one spectrum. Its wrap-around spoils the margins, which are cut.
    margin = samples // 16
    length, rate = samples + 2 * margin, corpus.sample_rate
    hertz = fft.rfftfreq(length, 1 / rate)
    speed = np.exp(rng.uniform(-0.26, 0.2))
    source = fft.rfft(corpus.draw(rng, fft.next_fast_len(int(length * speed))))[: len(hertz)]
    spectrum = np.pad(source, (0, len(hertz) - len(source))) * _equalizer(rng, hertz, 4)
    if rng.random() < 0.25:
        room = room_response(rng, rate, rng.uniform(0.1, 0.6), rng.uniform(2, 18))
        spectrum *= fft.rfft(room, length)
    if rng.random() < 0.5:
        noise = rng.standard_normal(2 * len(hertz), np.float32).view(np.complex64)
        noise *= _equalizer(rng, hertz, 5) * (1 + hertz / 100) ** -rng.uniform(0, 1.2)
        level = 0.05 * _amplitude(-rng.triangular(8, 35, 50))
        spectrum += noise * (level * length / np.sqrt(2) / np.linalg.norm(noise))
    if rng.random() < 0.06:  # a telephone line
        spectrum *= np.interp(hertz, [rng.uniform(-100, 200), 300, 3400, 4000], [0, 1, 1, 0])

    crop: Floats = fft.irfft(spectrum, length)[margin:-margin].astype(np.float32)
    crop *= _amplitude(rng.triangular(-26, 2, 10))
    if rng.random() < 0.6:
        crop += rng.standard_normal(samples, np.float32) * _amplitude(rng.uniform(-96, -60))
    if rng.random() < 0.06:  # a mute button
        cut = rng.integers(samples)
        crop[slice(cut) if rng.random() < 0.5 else slice(cut, None)] = 0
    return np.clip(crop, -1, 1)
