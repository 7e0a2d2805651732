"""What real microphones do to speech. Each is seeded, so scores can be repeated."""

from collections.abc import Callable

import numpy as np
from scipy import signal

from ..arrays import Floats
from ..dsp.acoustics import room_response
from ..dsp.resample import resample
from .scores import RATE


def _at_level(audio: np.ndarray, rms: float) -> Floats:
    return np.asarray(audio * rms / max(np.std(audio), 1e-9), np.float32)


def quiet(speech: Floats) -> Floats:
    """An RMS level of -40 dBFS, in 16 bits."""
    return np.asarray(np.rint(_at_level(speech, 0.01) * 32768) / 32768, np.float32)


def noisy(speech: Floats) -> Floats:
    """Pink noise at 15 dB SNR."""
    white = np.fft.rfft(np.random.default_rng(0).standard_normal(len(speech)))
    pink = np.fft.irfft(white / np.sqrt(np.fft.rfftfreq(len(speech), 1 / RATE) + 50), len(speech))
    return speech + _at_level(pink, float(speech.std()) * 10 ** (-15 / 20))


def reverberant(speech: Floats) -> Floats:
    """A room with a 0.5 s decay, its tail 3 dB below the direct sound."""
    room = room_response(np.random.default_rng(0), RATE, decay_seconds=0.5, direct_db=3)
    return _at_level(signal.fftconvolve(speech, room)[: len(speech)], float(speech.std()))


def telephone(speech: Floats) -> Floats:
    """Sampled at 8 kHz, with nothing below 300 Hz."""
    thin = signal.sosfilt(signal.butter(4, 300, "highpass", fs=RATE, output="sos"), speech)
    narrow = resample(thin.astype(np.float32)[:, None], RATE, 8000)
    return resample(narrow, 8000, RATE)[: len(speech), 0]


CONDITIONS: dict[str, Callable[[Floats], Floats]] = {
    "quiet": quiet,
    "noisy": noisy,
    "reverberant": reverberant,
    "telephone": telephone,
}
