"""Restores the contrast that decoded spectra lack.

Unsure of a detail, the decoder gives the average of what it might be, which sounds smeared. Like
the postfilters of classic speech codecs, this deepens what ripple there is, mostly in the highs,
where the fewest bits go.
"""

import numpy as np

from .arrays import Floats
from .spectral import local_mean

_FORMANT_GAIN = (0.15, 0.9)  # in the lows, and in the highs
_HARMONIC_GAIN = (0.0, 0.6)
_RAMP = (0.16, 0.4)  # where the lows end and the highs begin, as shares of the band
_FORMANT_BINS, _REGION_BINS = 9, 31


class Postfilter:
    def __init__(self, bins: int) -> None:
        def boost(smoothing: Floats, gains: tuple[float, float]) -> Floats:
            ramp = np.interp(np.linspace(0, 1, bins), _RAMP, gains)
            return np.asarray((np.eye(bins) - smoothing) * ramp, np.float32)

        self._narrow, self._wide = local_mean(bins, _FORMANT_BINS), local_mean(bins, _REGION_BINS)
        self._formants = boost(self._wide, _FORMANT_GAIN)
        self._harmonics = boost(self._narrow, _HARMONIC_GAIN)

    def __call__(self, log_magnitude: Floats) -> Floats:
        """[..., bins], in and out. Each region of the spectrum keeps its energy."""
        rows = log_magnitude.reshape(-1, log_magnitude.shape[-1])
        power = np.exp(2 * rows)
        envelope = 0.5 * np.log(power @ self._narrow)
        sharp = rows + (envelope @ self._formants + rows @ self._harmonics).clip(-2, 2)
        sharp += 0.5 * np.log((power @ self._wide) / (np.exp(2 * sharp) @ self._wide))
        return np.asarray(sharp, np.float32).reshape(log_magnitude.shape)
