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
    return np.rint(audio * 32768).clip(-32768, 32767).astype("<i2").tobytes()


def unpack_pcm(data: bytes | bytearray, format: PcmFormat, channels: int) -> Floats:
    if format == "f32le":
        return np.frombuffer(data, "<f4").astype(np.float32).reshape(-1, channels)
    return (np.frombuffer(data, "<i2") / np.float32(32768)).reshape(-1, channels)
