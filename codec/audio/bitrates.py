"""The bitrates of lossy formats. libsndfile takes only a level of compression, from 0 to 1."""

import io
import re
from typing import Any

import numpy as np
import soundfile

from ..errors import InputError

LOSSY_FORMATS = ("opus", "ogg", "mp3")

_BITRATE = re.compile(r"(\d+\.?\d*|\.\d+) *(k?)(bps|b/s|bits?(/s)?|b)?")
_OPUS_BITS_A_SAMPLE = 1.25  # the older codecs need twice as many
_MOST_LEVEL = 0.9999  # LAME refuses 1


def parse_bitrate(bitrate: str | float) -> float | None:
    """Bits a second, from 2000, `2k` or `1.5kbps`. None if it is no such thing."""
    match = _BITRATE.fullmatch(str(bitrate).strip().lower())
    return round(float(match[1]) * (1000 if match[2] else 1), 6) if match else None


def default_bitrate(format: str, rate: int, values_a_second: int) -> float | None:
    """Enough for a model that makes so many samples a second, over all its channels."""
    if format not in LOSSY_FORMATS:
        return None
    bitrate = _OPUS_BITS_A_SAMPLE * values_a_second * (1 if format == "opus" else 2)
    return max(bitrate, 1.5 * rate) if format == "mp3" else bitrate  # or LAME narrows the band


def bitrate_range(format: str, rate: int, channels: int) -> tuple[int, int]:
    """The lowest and the highest."""
    if format == "opus":
        return 6000 * channels, 256_000 * channels
    if format == "mp3":
        return (
            (32_000, 320_000) if rate >= 32_000 else (8000, 160_000 if rate >= 16_000 else 64_000)
        )
    return _vorbis_bitrate(rate, channels, 1), _vorbis_bitrate(rate, channels, 0)


def check_bitrate(format: str, rate: int, channels: int, bitrate: float) -> None:
    if format not in LOSSY_FORMATS:
        raise InputError(f".{format} has no bitrate to choose; .{', .'.join(LOSSY_FORMATS)} do")
    low, high = bitrate_range(format, rate, channels)
    if not low <= bitrate <= high:
        raise InputError(
            f"at {channels} x {rate} Hz, .{format} takes {low / 1000:g}k to {high / 1000:g}k, "
            f"not {bitrate / 1000:g}k"
        )


def encoder_options(format: str, rate: int, channels: int, bitrate: float) -> dict[str, Any]:
    """For `soundfile.SoundFile`, to come as near to `bitrate` as the format can."""
    if format == "ogg":
        levels = np.linspace(1, 0, 11)
        bitrates = [_vorbis_bitrate(rate, channels, level) for level in levels]
        return {"compression_level": float(np.interp(bitrate, bitrates, levels))}
    level = float(np.interp(bitrate, bitrate_range(format, rate, channels), (_MOST_LEVEL, 0)))
    return {"compression_level": level} | ({"bitrate_mode": "CONSTANT"} if format == "mp3" else {})


def _vorbis_bitrate(rate: int, channels: int, level: float) -> int:
    """Vorbis goes by quality. Its header says what bitrate that usually comes to."""
    file = io.BytesIO()
    soundfile.write(file, np.zeros((1, channels)), rate, format="OGG", compression_level=level)
    at = file.getvalue().index(b"\1vorbis") + 20
    nominal = int.from_bytes(file.getvalue()[at : at + 4], "little", signed=True)
    return nominal if nominal > 0 else round(rate * channels * (4 - 3 * level))  # past 50 kHz
