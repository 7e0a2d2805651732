"""The synthesizer of a spectral model that has no phase network: it searches for fitting phases.

The search is chaotic: a change of 1e-6 gives another waveform that sounds the same. So compare
two runs by their magnitudes, never sample by sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ..arrays import Floats
from ..spec.description import SpectralConfig
from .features import hann
from .ops import NumpyOps
from .postfilter import LOG_RANGE, Postfilter

Spectra = NDArray[np.complex64]

_ITERATIONS = 2  # more fit the magnitudes better, but decoded ones are not that exact
_MOMENTUM = 0.9
_SEAM_SAMPLES = 64
_NOISE_HOPS = 499  # a prime, so that the loop does not line up with frames
_NOISE_RAMP = (0.25, 0.5)  # over this share of the band, the first guess turns into noise
_NOISE_TEXTURE = 0.8


@dataclass
class GriffinLimState:
    signal: Floats
    """The span of the `recent` hops: samples already given out, then a draft of the next ones."""
    recent: Spectra
    """[hops, bins]: the last hops, whose windows reach past what was given out."""
    hops: int = 0


def _with_magnitude(spectra: Spectra, magnitude: Floats) -> Spectra:
    scaled: Spectra = spectra * (magnitude / (np.abs(spectra) + np.float32(1e-20)))
    return scaled


class GriffinLim:
    """Griffin-Lim with momentum, from a phase-vocoder start, with past output held fixed."""

    def __init__(self, config: SpectralConfig, frame_samples: int) -> None:
        self._config = config
        self._frame_samples = frame_samples
        self._size = config.fft_samples
        self._hop = config.hop_samples
        self._window = hann(self._size)
        self._recent_hops = config.overlap_samples // self._hop
        self._fixed = self._recent_hops * self._hop
        hops = self._recent_hops + frame_samples // self._hop
        coverage = self._overlap_add(np.tile(self._window**2, (1, hops, 1)))[0]
        # New output takes over from the last frame's draft gradually, or the seam would click.
        fade = hann(2 * _SEAM_SAMPLES)[_SEAM_SAMPLES:]
        self._keep = np.concatenate([np.ones(self._fixed, np.float32), fade])
        self._normalise = 1 / np.maximum(coverage, np.float32(0.02))
        self._normalise[: len(self._keep)] *= 1 - self._keep
        self._postfilter = Postfilter(config.bins)
        self._bins = np.arange(config.bins)

        # Decoded highs are smooth, with no real peaks to lock to, and would buzz at the hop
        # rate. So they take their phase and their grain from a loop of noise.
        loop = np.random.RandomState(0).standard_normal(_NOISE_HOPS * self._hop)
        noise = self._analyse(
            np.resize(loop.astype(np.float32), (1, len(loop) + config.overlap_samples))
        )[0]
        noise /= np.linalg.norm(self._window)
        share = np.interp(np.linspace(0, 1, config.bins), _NOISE_RAMP, (0, 1)).astype(np.float32)
        self._tonal = 1 - share
        self._noise = share * noise
        self._grain = (np.abs(noise) + 0.05) ** (_NOISE_TEXTURE * share)

    def new_state(self) -> GriffinLimState:
        signal = np.zeros(self._fixed + self._config.overlap_samples, np.float32)
        return GriffinLimState(
            signal, np.zeros((self._recent_hops, self._config.bins), np.complex64)
        )

    def step(self, states: Sequence[GriffinLimState], log_magnitude: Floats) -> Floats:
        """[streams, the hops of whole frames, bins] -> [streams, samples, 1]"""
        frames = log_magnitude.shape[1] * self._hop // self._frame_samples
        pieces = [self._frame(states, hops) for hops in np.split(log_magnitude, frames, axis=1)]
        return np.concatenate(pieces, axis=1)[..., None]

    def _frame(self, states: Sequence[GriffinLimState], log_magnitude: Floats) -> Floats:
        """One frame for each stream: [streams, hops, bins] -> [streams, frame_samples]."""
        log_magnitude = log_magnitude.clip(*LOG_RANGE)
        log_magnitude = self._postfilter(NumpyOps(), log_magnitude, log_magnitude.shape[1])
        recent = np.array([state.recent for state in states])
        past = np.array([state.signal[: len(self._keep)] for state in states]) * self._keep
        angles = self._first_guess(np.angle(recent[:, -1]), log_magnitude)
        hops = np.add.outer([state.hops for state in states], range(angles.shape[1])) % _NOISE_HOPS
        guess = self._tonal * (np.cos(angles) + 1j * np.sin(angles)) + self._noise[hops]
        magnitude = np.concatenate([np.abs(recent), np.exp(log_magnitude) * self._grain[hops]], 1)
        spectra = _with_magnitude(np.concatenate([recent, guess], axis=1), magnitude)

        previous = None
        for _ in range(_ITERATIONS):
            fitted = self._analyse(self._synthesise(spectra, past))
            spectra = fitted if previous is None else fitted + _MOMENTUM * (fitted - previous)
            spectra = _with_magnitude(spectra, magnitude)
            previous = fitted

        signal = self._synthesise(spectra, past).clip(-1, 1)
        for row, state in enumerate(states):
            state.signal[:] = signal[row, self._frame_samples :]
            state.recent[:] = spectra[row, -self._recent_hops :]
            state.hops += hops.shape[1]
        return signal[:, self._fixed : self._fixed + self._frame_samples]

    def tail(self, state: GriffinLimState) -> Floats:
        """The draft of the samples that no further frame will complete."""
        return state.signal[self._fixed :, None].copy()

    def _first_guess(self, angle: Floats, log_magnitude: Floats) -> Floats:
        """Advance each spectral peak at its own frequency, and lock its slopes to it."""
        bins = self._bins
        last = len(bins) - 1
        edged = np.concatenate(
            [log_magnitude[..., 1:2], log_magnitude, log_magnitude[..., -2:-1]], 2
        )
        below = edged[..., :-2]
        above = edged[..., 2:]
        is_peak = (log_magnitude >= below) & (log_magnitude >= above)
        left = np.maximum.accumulate(np.where(is_peak, bins, 0), axis=2)
        right = np.minimum.accumulate(np.where(is_peak, bins, last)[..., ::-1], axis=2)[..., ::-1]
        owner = np.where(is_peak | (above < below), left, right)

        curvature = np.minimum(below + above - 2 * log_magnitude, -1e-6)
        offset = (0.5 * (below - above) / curvature).clip(-0.5, 0.5)  # of a parabola's top
        advance = (bins + offset) * (2 * np.pi * self._hop / self._size)
        # Across a peak the phase is flat at the window's centre, so it alternates at its start.
        turns = np.take_along_axis(advance, owner, 2) + np.pi * (bins - owner)
        angles = np.asarray(turns % (2 * np.pi), np.float32)
        streams = np.arange(len(angle))[:, None]
        for hop in range(angles.shape[1]):
            angles[:, hop] += angle[streams, owner[:, hop]]
            angle = angles[:, hop]
        return angles

    def _synthesise(self, spectra: Spectra, past: Floats) -> Floats:
        signal = self._overlap_add(np.asarray(np.fft.irfft(spectra) * self._window, np.float32))
        signal *= self._normalise
        signal[:, : past.shape[1]] += past
        return signal

    def _analyse(self, signal: Floats) -> Spectra:
        hops = (signal.shape[1] - self._size) // self._hop + 1
        row, item = signal.strides
        windows = as_strided(signal, (len(signal), hops, self._size), (row, item * self._hop, item))
        return np.asarray(np.fft.rfft(windows * self._window), np.complex64)

    def _overlap_add(self, pieces: Floats) -> Floats:
        streams, hops, _ = pieces.shape
        rows = np.zeros((streams, hops + self._size // self._hop, self._hop), np.float32)
        for shift, start in enumerate(range(0, self._size, self._hop)):
            part = pieces[..., start : start + self._hop]
            rows[:, shift : shift + hops, : part.shape[2]] += part
        return rows.reshape(streams, -1)[:, : (hops - 1) * self._hop + self._size]


shared_griffin_lim = cache(GriffinLim)
