"""Restores the contrast that decoded spectra lack.

Unsure of a detail, the decoder gives the average of what it might be, which sounds smeared. Like
the postfilters of classic speech codecs, this deepens what ripple there is, mostly in the highs,
where the fewest bits go.
"""

import numpy as np

from ..arrays import Floats
from .features import local_mean

LOG_RANGE = (-16.0, 5.6)
"""For its input. The top is a full-scale tone, and the bottom keeps phases defined."""
MAX_BOOST = 2.0

_FORMANT_GAIN = (0.15, 0.9)  # in the lows, and in the highs
_HARMONIC_GAIN = (0.0, 0.6)
_RAMP = (0.16, 0.4)  # where the lows end and the highs begin, as shares of the band
_FORMANT_BINS = 9
_REGION_BINS = 31


class Postfilter:
    """Its attributes are all that a port needs.

    Attributes:
        narrow: [bins, bins], which averages over a formant's width.
        wide: [bins, bins], which averages over a region of several formants.
        formant_gain: [bins], for the envelope's ripple about its trend.
        harmonic_gain: [bins], for the finer ripple about the envelope.
    """

    def __init__(self, bins: int, formant_gain: tuple[float, float] = _FORMANT_GAIN) -> None:
        band = np.linspace(0, 1, bins)
        self.narrow = local_mean(bins, _FORMANT_BINS)
        self.wide = local_mean(bins, _REGION_BINS)
        self.formant_gain = np.interp(band, _RAMP, formant_gain).astype(np.float32)
        self.harmonic_gain = np.interp(band, _RAMP, _HARMONIC_GAIN).astype(np.float32)

    def __call__(self, log_magnitude: Floats) -> Floats:
        """[..., bins], in and out. Each region of the spectrum keeps its energy."""
        rows = log_magnitude.reshape(-1, log_magnitude.shape[-1])
        power = np.exp(2 * rows)
        local_power, smooth = _multiply_both(power, rows, self.narrow)
        envelope = np.log(local_power) * np.float32(0.5)
        region_power, trend = _multiply_both(power, envelope, self.wide)
        boost = self.formant_gain * (envelope - trend) + self.harmonic_gain * (rows - smooth)
        sharp = rows + boost.clip(-MAX_BOOST, MAX_BOOST)
        sharp += 0.5 * np.log(region_power / (np.exp(2 * sharp) @ self.wide))
        return np.asarray(sharp, np.float32).reshape(log_magnitude.shape)


def _multiply_both(a: Floats, b: Floats, matrix: Floats) -> tuple[Floats, Floats]:
    """Two products for the price of reading `matrix` once."""
    product = np.concatenate([a, b]) @ matrix
    return product[: len(a)], product[len(a) :]
