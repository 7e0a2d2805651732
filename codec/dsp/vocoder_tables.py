"""The constants of the learned-phase vocoder, which its `Ops`, torch and C forms share."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..arrays import Floats
from ..spec.phase import (
    BINS,
    FFT_SAMPLES,
    FRAME_HOPS,
    FRAME_SAMPLES,
    HOP_SAMPLES,
    OVERLAP_SAMPLES,
    PHASE_BINS,
    SEEN_BINS,
)
from .features import hann, local_mean
from .postfilter import Postfilter

Spectra = NDArray[np.complex64]

NOISE_HOPS = 499
"""The length of the noise loop: a prime, so that it does not line up with frames."""
FIRST_NOISE_BIN = 64
"""The noise is zero below it, so a port need not store that part."""
CONFIDENCE_RANGE = (0.02, 0.97)
MIN_ANCHOR = 1e-9
"""Ties every bin to the last hop a little, so that the solve always has one answer."""
TINY = 1e-12
"""Added to a complex number before it is made a unit phasor, so that zero has a phase."""
LEVELLED_BINS = 140
"""Up to 4.4 kHz the noise's own ups and downs are levelled, or they would blur the envelopes that
carry the words. Above that they sound natural."""

_LEVELLING_BINS = 9
_SHAPE_BINS = 13
_NOISE_RAMP = (0.25, 0.5)  # over this share of the band, predicted phase gives way to noise
_COUPLING_BINS = (16, 40)
_COUPLING = (1, 4.5)
_GRAIN_RAMP = (0.25, 0.4)
_GRAIN = 1.1
_FORMANT_GAIN = (0.15, 1.3)
_MIN_COVERAGE = 0.1


@dataclass(frozen=True)
class VocoderTables:
    local_mean: Floats
    """[BINS, SEEN_BINS]: each column averages the 13 bins around its own."""
    levelling: Floats
    """[BINS, LEVELLED_BINS]: likewise, over 9 bins."""
    advance: Spectra
    """[PHASE_BINS]: how far a tone at each bin's centre turns in one hop."""
    coupling: Floats
    """[PHASE_BINS]: how much more the step to the next bin counts than the step in time. It says
    where in the window a sound lies, which above the first harmonics keeps envelopes true."""
    tonal: Floats
    """[PHASE_BINS]: the weight of the predicted phasor. Its sign alternates, which moves the
    origin of time from the window's centre, where phase is smooth, to its start."""
    noise: Spectra
    """[NOISE_HOPS, BINS]: the STFT of a loop of noise, times its weight in each bin."""
    window: Floats
    """[FFT_SAMPLES]: for analysis."""
    synthesis_window: Floats
    """[FFT_SAMPLES]: with it, overlap-add undoes the analysis."""
    completion: Floats
    """[FRAME_SAMPLES + OVERLAP_SAMPLES]: makes up for the windows that a frame's end lacks."""


@cache
def vocoder_tables() -> VocoderTables:
    window = hann(FFT_SAMPLES)
    place_in_hop = np.arange(FFT_SAMPLES) % HOP_SAMPLES
    synthesis_window = window / np.bincount(place_in_hop, window**2)[place_in_hop]
    windows = np.tile(window * synthesis_window, (FRAME_HOPS, 1))
    coverage = _overlap_add(windows.astype(np.float32))
    coverage[:FRAME_SAMPLES] = 1  # the last frame's windows complete the start

    band = np.linspace(0, 1, BINS)
    blend = np.interp(band, _NOISE_RAMP, (0, np.pi / 2))
    bins = np.arange(PHASE_BINS)
    return VocoderTables(
        local_mean=np.ascontiguousarray(local_mean(BINS, _SHAPE_BINS)[:, :SEEN_BINS]),
        levelling=np.ascontiguousarray(local_mean(BINS, _LEVELLING_BINS)[:, :LEVELLED_BINS]),
        advance=np.exp(2j * np.pi * bins * HOP_SAMPLES / FFT_SAMPLES).astype(np.complex64),
        coupling=np.interp(bins, _COUPLING_BINS, _COUPLING).astype(np.float32),
        tonal=(np.cos(blend[:PHASE_BINS]) * (-1) ** bins).astype(np.float32),
        noise=(np.sin(blend) * _grainy_noise(window, band)).astype(np.complex64),
        window=window,
        synthesis_window=synthesis_window.astype(np.float32),
        completion=np.reciprocal(coverage.clip(_MIN_COVERAGE)),
    )


@cache
def vocoder_postfilter() -> Postfilter:
    """It deepens the high formants more than Griffin-Lim's does."""
    return Postfilter(BINS, _FORMANT_GAIN)


def _grainy_noise(window: Floats, band: NDArray[np.float64]) -> NDArray[np.complex128]:
    """Unit power in each bin. Real highs are peakier than Gaussian noise, so peaks are raised."""
    loop = np.random.RandomState(0).standard_normal(NOISE_HOPS * HOP_SAMPLES)
    wrapped = np.resize(loop, len(loop) + OVERLAP_SAMPLES)
    spectra = np.fft.rfft(sliding_window_view(wrapped, FFT_SAMPLES)[::HOP_SAMPLES] * window)
    spectra *= np.abs(spectra) ** np.interp(band, _GRAIN_RAMP, (0, _GRAIN))
    return np.asarray(spectra / np.sqrt(np.mean(np.abs(spectra) ** 2, axis=0)))


def _overlap_add(pieces: Floats) -> Floats:
    """[..., FRAME_HOPS, FFT_SAMPLES] -> [..., FRAME_SAMPLES + OVERLAP_SAMPLES]"""
    signal = np.zeros((*pieces.shape[:-2], FRAME_SAMPLES + OVERLAP_SAMPLES), np.float32)
    for hop in range(FRAME_HOPS):
        signal[..., hop * HOP_SAMPLES :][..., :FFT_SAMPLES] += pieces[..., hop, :]
    return signal
