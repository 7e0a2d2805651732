"""Restores the contrast that decoded spectra lack.

Unsure of a detail, the decoder gives the average of what it might be, which sounds smeared. Like
the postfilters of classic speech codecs, this deepens what ripple there is, mostly in the highs,
where the fewest bits go.
"""

import numpy as np

from ..arrays import Floats
from .features import local_mean

_FORMANT_GAIN = (0.15, 0.9)  # in the lows, and in the highs
_HARMONIC_GAIN = (0.0, 0.6)
_RAMP = (0.16, 0.4)  # where the lows end and the highs begin, as shares of the band
_FORMANT_BINS, _REGION_BINS = 9, 31


class Postfilter:
    def __init__(self, bins: int) -> None:
        self._narrow, self._wide = local_mean(bins, _FORMANT_BINS), local_mean(bins, _REGION_BINS)
        self._formant_gain, self._harmonic_gain = (
            np.interp(np.linspace(0, 1, bins), _RAMP, gains).astype(np.float32)
            for gains in (_FORMANT_GAIN, _HARMONIC_GAIN)
        )

    def __call__(self, log_magnitude: Floats) -> Floats:
        """[..., bins], in and out. Each region of the spectrum keeps its energy."""
        rows = log_magnitude.reshape(-1, log_magnitude.shape[-1])
        power = np.exp(2 * rows)
        local_power, smooth = _both(power, rows, self._narrow)
        envelope = np.log(local_power) * np.float32(0.5)
        region_power, trend = _both(power, envelope, self._wide)
        boost = self._formant_gain * (envelope - trend) + self._harmonic_gain * (rows - smooth)
        sharp = rows + boost.clip(-2, 2)
        sharp += 0.5 * np.log(region_power / (np.exp(2 * sharp) @ self._wide))
        return np.asarray(sharp, np.float32).reshape(log_magnitude.shape)


def _both(a: Floats, b: Floats, matrix: Floats) -> tuple[Floats, Floats]:
    """Two products for the price of reading `matrix` once."""
    product = np.concatenate([a, b]) @ matrix
    return product[: len(a)], product[len(a) :]
