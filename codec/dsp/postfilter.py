"""Restores the contrast that decoded spectra lack.

Unsure of a detail, the decoder gives the average of what it might be, which sounds smeared. Like
the postfilters of classic speech codecs, this deepens what ripple there is, mostly in the highs,
where the fewest bits go.
"""

import numpy as np

from .features import local_mean
from .ops import Ops, Value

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

    def __call__(self, ops: Ops, log_magnitude: Value, hops: int) -> Value:
        """[streams, hops, bins], in and out. Each region of the spectrum keeps its energy."""
        narrow, wide = ops.constant(self.narrow), ops.constant(self.wide)

        def multiply_both(a: Value, b: Value, matrix: Value) -> tuple[Value, Value]:
            """Two products for the price of reading `matrix` once."""
            product = ops.concat([a, b], 1) @ matrix
            return ops.slice(product, 1, 0, hops), ops.slice(product, 1, hops, 2 * hops)

        power = ops.exp(log_magnitude * 2)
        local_power, smooth = multiply_both(power, log_magnitude, narrow)
        envelope = ops.log(local_power) * 0.5
        region_power, trend = multiply_both(power, envelope, wide)
        formants = (envelope - trend) * ops.constant(self.formant_gain)
        harmonics = (log_magnitude - smooth) * ops.constant(self.harmonic_gain)
        sharp = log_magnitude + ops.clip(formants + harmonics, -MAX_BOOST, MAX_BOOST)
        return sharp + ops.log(region_power / (ops.exp(sharp * 2) @ wide)) * 0.5
