"""Interleaved samples as bytes."""

import io
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats

PcmFormat = Literal["s16le", "f32le", "mulaw", "alaw"]
SAMPLE_BYTES: dict[PcmFormat, int] = {"s16le": 2, "f32le": 4, "mulaw": 1, "alaw": 1}


def pack_pcm(audio: Floats, format: PcmFormat) -> bytes:
    """Overshoot is clipped, never wrapped."""
    if format == "f32le":
        return audio.astype("<f4").tobytes()
    scaled = audio * 32768
    samples = np.rint(scaled.clip(-32768, 32767, out=scaled), out=scaled).astype("<i2")
    if format == "s16le":
        return samples.tobytes()
    compress, _ = _g711_tables(format)
    return bytes(compress[samples.view("<u2")].data)


def unpack_pcm(data: bytes | bytearray, format: PcmFormat, channels: int) -> Floats:
    if format == "f32le":
        audio = np.frombuffer(data, "<f4").astype(np.float32)
    elif format == "s16le":
        audio = np.frombuffer(data, "<i2") / np.float32(32768)
    else:
        _, expand = _g711_tables(format)
        audio = expand[np.frombuffer(data, np.uint8)]
    return audio.reshape(-1, channels)


class FloatDetector:
    """Finds float32 samples that were declared as integers, and so would play as loud noise.

    A float's exponent keeps its upper half in two narrow bands, far from zero. Every other integer
    sample stays there only in a square wave, which takes few values.
    """

    _BYTES = 1024
    _LEAST_VALUES = 16

    def __init__(self) -> None:
        self._first_sound: bytes | None = b""

    def push(self, data: bytes) -> bool:
        """True, once, if the first bytes after any silence are floats."""
        if self._first_sound is None:
            return False
        held = self._first_sound + data
        silence = len(held) - len(held.lstrip(b"\0"))
        self._first_sound = held = held[silence - silence % 4 :][: self._BYTES]
        if len(held) < self._BYTES:
            return False
        self._first_sound = None
        floats = np.frombuffer(held, "<f4")
        if not np.isfinite(floats).all():
            return False
        sizes = np.abs(floats[floats != 0])
        if not len(sizes) or not 2.0**-40 < sizes.min() <= sizes.max() <= 1 << 15:
            return False
        lower, upper = np.frombuffer(held, "<i2").reshape(-1, 2).T.astype(int)
        is_smooth = np.abs(lower - upper).mean() < 1 << 12  # as sound with a large offset is
        return not is_smooth and len(np.unique(upper)) >= self._LEAST_VALUES


@cache
def _g711_tables(format: PcmFormat) -> tuple[NDArray[np.uint8], Floats]:
    """The telephone's companding: the byte for each 16-bit sample, and each byte's sample."""
    import soundfile

    raw = {"samplerate": 8000, "format": "RAW", "subtype": "ULAW" if format == "mulaw" else "ALAW"}
    compressed = io.BytesIO()
    soundfile.write(compressed, np.arange(1 << 16, dtype=np.uint16).view(np.int16), **raw)
    expanded, _ = soundfile.read(io.BytesIO(bytes(range(256))), dtype="float32", channels=1, **raw)
    return np.frombuffer(compressed.getvalue(), np.uint8), expanded
