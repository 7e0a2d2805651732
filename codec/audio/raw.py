"""Samples with no header."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

from ..arrays import MAX_CHANNELS, MAX_RATE, MIN_RATE, Floats, check_range
from ..errors import InputError

ENCODINGS = {
    "u8": 1,
    "s16le": 2,
    "s24le": 3,
    "s32le": 4,
    "f32le": 4,
    "f64le": 8,
    "alaw": 1,
    "mulaw": 1,
}
"""Bytes a sample, under ffmpeg's names."""

_MAX_READ_BYTES = 1 << 20


@dataclass(frozen=True)
class RawFormat:
    """Interleaved samples with no header.

    Example:
        audio, rate = read_audio("call.raw", RawFormat(8000, 1, "mulaw"))
    """

    sample_rate: int
    channels: int = 1
    encoding: str = "s16le"

    def __post_init__(self) -> None:
        check_range("the sample rate", self.sample_rate, MIN_RATE, MAX_RATE)
        check_range("the channel count", self.channels, 1, MAX_CHANNELS)
        if self.encoding not in ENCODINGS:
            raise InputError(f"raw PCM must be one of {', '.join(ENCODINGS)}: {self.encoding!r}")

    @property
    def stride(self) -> int:
        """Bytes from one instant to the next."""
        return ENCODINGS[self.encoding] * self.channels


def _byte_tables() -> dict[str, Floats]:
    """The value of each byte in the one-byte encodings. A-law and mu-law are ITU-T G.711's."""
    byte = np.arange(256)
    sign = np.where(byte & 0x80, 1, -1)
    exponent, mantissa = np.divmod(~byte & 0x7F, 16)
    mulaw = ((8 * mantissa + 132) << exponent) - 132
    exponent, mantissa = np.divmod((byte ^ 0x55) & 0x7F, 16)
    alaw = np.where(exponent, (8 * mantissa + 132) << exponent, 16 * mantissa + 8)
    values = {"u8": 256 * (byte - 128), "mulaw": sign * mulaw, "alaw": sign * alaw}
    return {name: (value / 32768).astype(np.float32) for name, value in values.items()}


_BYTE_TABLES = _byte_tables()


def _to_floats(data: bytes, encoding: str) -> Floats:
    # Not soundfile: it reads bytes through cffi callbacks, which swallow a KeyboardInterrupt.
    width = ENCODINGS[encoding]
    if width == 1:
        return _BYTE_TABLES[encoding][np.frombuffer(data, np.uint8)]
    if encoding.startswith("f"):
        with np.errstate(all="ignore"):  # the encoder refuses what does not fit
            return np.frombuffer(data, f"<f{width}").astype(np.float32)
    if width == 3:
        data = np.pad(np.frombuffer(data, np.uint8).reshape(-1, 3), ((0, 0), (1, 0))).tobytes()
        width = 4
    return np.frombuffer(data, f"<i{width}").astype(np.float32) / np.float32(1 << 8 * width - 1)


def raw_blocks(
    read: Callable[[int], bytes], raw: RawFormat, size: int | None
) -> Generator[Floats, None, tuple[int, bytes]]:
    """Yield [samples, channels] as soon as they come, until `size` bytes or the end.

    Returns how many bytes made whole samples, and the bytes that were left over.
    """
    most = min(raw.sample_rate * raw.stride, _MAX_READ_BYTES)
    used = 0
    pending = b""
    while wanted := most if size is None else min(most, size - used - len(pending)):
        if not (data := read(wanted)):
            break
        pending += data
        if whole := len(pending) - len(pending) % raw.stride:
            yield _to_floats(pending[:whole], raw.encoding).reshape(-1, raw.channels)
            used += whole
            pending = pending[whole:]
    return used, pending
