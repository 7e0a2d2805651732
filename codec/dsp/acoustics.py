"""Rooms and pauses, for training and for scoring."""

import numpy as np

from ..arrays import Floats


def room_response(
    rng: np.random.Generator, sample_rate: int, decay_seconds: float, direct_db: float
) -> Floats:
    """A direct path, `direct_db` above a noise tail that falls 60 dB in `decay_seconds`."""
    samples = int(decay_seconds * sample_rate)
    response = rng.standard_normal(samples) * np.geomspace(1, 1e-3, samples)
    response[: sample_rate // 400] = 0
    response *= 10 ** (-direct_db / 20) / np.linalg.norm(response)
    response[0] = 1
    return np.asarray(response / np.linalg.norm(response), np.float32)


def find_pauses(speech: Floats, sample_rate: int, seconds: float) -> list[tuple[int, int]]:
    """The (start, end) of each stretch, `seconds` or longer, that lies 25 dB below the speech."""
    size = sample_rate // 50
    power = speech[: len(speech) // size * size].reshape(-1, size).var(axis=1)
    quiet = power <= np.percentile(power, 95) * 10 ** (-25 / 10)
    edges = size * np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2)
    return [(a, b) for a, b in edges.tolist() if b - a >= seconds * sample_rate]


def room_tone(pause: Floats, samples: int, rng: np.random.Generator) -> Floats:
    """Steady noise that sounds like the quieter half of `pause`, which needs 256 samples."""
    pieces = pause[: len(pause) // 256 * 256].reshape(-1, 256)
    pieces = pieces[np.argsort(pieces.var(axis=1))[: len(pieces) // 2 + 1]]
    window = np.hanning(256) / np.linalg.norm(np.hanning(256))
    power = np.abs(np.fft.rfft((pieces - pieces.mean()) * window)) ** 2
    colour = np.fft.fftshift(np.fft.irfft(np.sqrt(power.mean(axis=0))))
    noise = np.convolve(rng.standard_normal(samples + 256), colour, "valid")[:samples]
    return np.asarray(noise + pieces.mean(), np.float32)
