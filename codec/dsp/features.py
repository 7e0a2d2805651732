"""The analysis that a spectral model's encoder sees.

Released weights were trained on exactly these features: no number here may change.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..arrays import Floats
from ..spec.description import SpectralConfig

POWER_FLOOR = 1e-8  # about the noise of 16-bit audio in one bin
_LOWEST_PITCH_HZ = 55.0
_HIGHEST_PITCH_HZ = 520.0
_LOCAL_BINS = 13


def hann(samples: int) -> Floats:
    return np.hanning(samples + 1)[:-1].astype(np.float32)


def triangles(centres: Floats, bins: int) -> Floats:
    """[len(centres), bins] weights that interpolate linearly between `centres`, given in bins."""
    rows = [np.interp(np.arange(bins), centres, row) for row in np.eye(len(centres))]
    return np.array(rows, np.float32)


def mel_centres(bands: int, bins: int, sample_rate: int) -> Floats:
    """Band centres in bins, evenly spaced in mels but never closer than one bin."""
    knee = 700 / (sample_rate / 2) * (bins - 1)
    centres = knee * np.expm1(np.linspace(0, np.log1p((bins - 1) / knee), bands))
    return np.asarray(np.maximum(centres, np.arange(bands)), np.float32)


def _band_means(centres: Floats, bins: int) -> Floats:
    """[bins, bands]: each column averages one band."""
    weights = triangles(centres, bins)
    return np.ascontiguousarray((weights / weights.sum(axis=1, keepdims=True)).T)


def mel_filters(bands: int, bins: int, sample_rate: int) -> Floats:
    return _band_means(mel_centres(bands, bins, sample_rate), bins)


def even_filters(bands: int, bins: int) -> Floats:
    return _band_means(np.linspace(0, bins - 1, bands, dtype=np.float32), bins)


def contrast(bands: int) -> Floats:
    """[bands, bands]: each column is a band less the mean of the nine around it."""
    return np.eye(bands, dtype=np.float32) - local_mean(bands, 9)


def local_mean(bins: int, span: int) -> Floats:
    """[bins, bins]: each column averages the `span` bins around its own."""
    near = np.abs(np.arange(bins)[:, None] - np.arange(bins)) <= span // 2
    return np.asarray(near / near.sum(axis=0), np.float32)


def harmonic_combs(config: SpectralConfig, sample_rate: int) -> Floats:
    """[pitches, bins]: the ripple that each pitch leaves in a log-magnitude spectrum."""
    pitch_hz = np.geomspace(_LOWEST_PITCH_HZ, _HIGHEST_PITCH_HZ, config.pitches)[:, None]
    spacing = pitch_hz * config.fft_samples / sample_rate
    bins = np.arange(config.bins)
    lobe = np.hypot(0.865, 0.004 * bins)  # Hann's main lobe, widened by a voice's jitter
    below = np.floor(bins / spacing)
    harmonics = (below - 1, below, below + 1, below + 2)
    power = sum((h >= 1) * np.exp(-(((bins - h * spacing) / lobe) ** 2)) for h in harmonics)
    combs = 0.5 * np.log(power + 0.01)
    return np.asarray(combs - combs.mean(axis=1, keepdims=True), np.float32)


def pitch_basis(config: SpectralConfig) -> Floats:
    """[pitch_width, pitches]: cosines over log pitch, so that near pitches look alike."""
    positions = (np.arange(config.pitches) + 0.5) / config.pitches
    orders = np.arange(1, config.pitch_width + 1)[:, None]
    return np.asarray(np.cos(np.pi * orders * positions), np.float32)


class Analysis:
    """A causal STFT and the features made from it. It holds no stream state."""

    def __init__(self, config: SpectralConfig, sample_rate: int) -> None:
        self._config = config
        self._window = hann(config.fft_samples)
        self._mel = mel_filters(config.mel_bands, config.bins, sample_rate)
        self._local = local_mean(config.bins, _LOCAL_BINS)[:, : config.fine_bins].copy()
        self._even = even_filters(config.formant_bands, config.bins)
        self._contrast = contrast(config.formant_bands)
        # Low harmonics are the reliable ones, so the match leans on them.
        emphasis = 1 / (1 + np.arange(config.fine_bins, dtype=np.float32) / 24)
        combs = harmonic_combs(config, sample_rate)[:, : config.fine_bins]
        combs = (combs - np.average(combs, axis=1, weights=emphasis)[:, None]) * emphasis
        self._combs = (combs / np.linalg.norm(combs, axis=1, keepdims=True)).T.copy()
        self._basis = pitch_basis(config).T.copy()

    def tables(self) -> dict[str, Floats]:
        """All that another program needs to compute the same features."""
        names = ("window", "mel", "local", "combs", "basis", "even", "contrast")
        return {name: np.ascontiguousarray(getattr(self, f"_{name}")) for name in names}

    def steps(self, audio: Floats) -> Floats:
        """[streams, overlap_samples + hops * hop_samples, 1] -> [streams, hops, feature_width]"""
        return self.features(self.power(audio[..., 0]))

    def power(self, signal: Floats) -> Floats:
        """[..., overlap_samples + hops * hop_samples] -> [..., hops, bins]."""
        windows = sliding_window_view(signal, self._config.fft_samples, axis=-1)
        spectrum = self.spectrum(windows[..., :: self._config.hop_samples, :])
        return np.asarray(spectrum.real**2 + spectrum.imag**2, np.float32)

    def spectrum(self, windows: NDArray[np.floating]) -> NDArray[np.complexfloating]:
        """[..., fft_samples] -> [..., bins]"""
        spectrum = np.fft.rfft(windows * self._window)
        # Many microphones add an offset, which nobody hears. Hann spreads it over two bins.
        spectrum[..., 1] += spectrum[..., 0] / 2
        spectrum[..., 0] = 0
        return spectrum

    def features(self, power: Floats) -> Floats:
        """[..., bins] -> [..., feature_width]: mels twice over, fine structure, pitch, formants."""
        rows = power.reshape(-1, power.shape[-1]) + np.float32(POWER_FLOOR)
        mel = rows @ self._mel
        fine = 3 * ((rows[:, : self._config.fine_bins] / (rows @ self._local)) ** 0.3 - 0.85)
        match = 2 * (fine @ self._combs)
        belief = np.exp(match - match.max(axis=1, keepdims=True))
        pitch = 2 * (belief @ self._basis) / belief.sum(axis=1, keepdims=True)
        # The mels hold this too, but so faintly beside the level that training never finds it.
        formants = 1.5 * (np.log(rows @ self._even) @ self._contrast)
        parts = [(np.log(mel) + 6) / 4, 2 * mel**0.15 - 1, fine, pitch, formants]
        return np.concatenate(parts, axis=1, dtype=np.float32).reshape(*power.shape[:-1], -1)


shared_analysis = cache(Analysis)
