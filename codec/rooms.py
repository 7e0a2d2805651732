"""Synthetic reverberation, for training and for scoring."""

import numpy as np

from .arrays import Floats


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
