"""Interleaved samples as bytes."""

from typing import Literal

import numpy as np

from ..arrays import Floats

PcmFormat = Literal["s16le", "f32le"]
SAMPLE_BYTES: dict[PcmFormat, int] = {"s16le": 2, "f32le": 4}


def pack_pcm(audio: Floats, format: PcmFormat) -> bytes:
    """Overshoot is clipped, never wrapped."""
    if format == "f32le":
        return audio.astype("<f4").tobytes()
    scaled = audio * 32768
    return np.rint(scaled.clip(-32768, 32767, out=scaled), out=scaled).astype("<i2").tobytes()


def unpack_pcm(data: bytes | bytearray, format: PcmFormat, channels: int) -> Floats:
    audio = np.frombuffer(data, "<f4" if format == "f32le" else "<i2").astype(np.float32)
    if format == "s16le":
        audio /= 32768
    return audio.reshape(-1, channels)
