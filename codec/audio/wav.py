"""WAV and raw PCM as they come through pipes, where lengths are unknown and nothing can seek."""

import io
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import soundfile

from ..arrays import MAX_CHANNELS, MAX_RATE, MIN_RATE, Floats, check_range
from ..errors import FormatError, InputError

# ffmpeg's name -> libsndfile's subtype, bytes a sample
ENCODINGS = {
    "u8": ("PCM_U8", 1),
    "s16le": ("PCM_16", 2),
    "s24le": ("PCM_24", 3),
    "s32le": ("PCM_32", 4),
    "f32le": ("FLOAT", 4),
    "f64le": ("DOUBLE", 8),
    "alaw": ("ALAW", 1),
    "mulaw": ("ULAW", 1),
}
_BY_TAG_AND_BITS = dict(
    zip(
        [(1, 8), (1, 16), (1, 24), (1, 32), (3, 32), (3, 64), (6, 8), (7, 8)],
        ENCODINGS,
        strict=True,
    )
)
_EXTENSIBLE = 0xFFFE
_UNKNOWN_LENGTH = 0xFFFFFFFF
_PLACEHOLDERS_FROM = 0x7FFF0000  # sox and arecord write about 2 GiB for "unknown"
_MAX_HEADER_BYTES = 1 << 24


@dataclass(frozen=True)
class RawFormat:
    """Interleaved samples with no header."""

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
        return ENCODINGS[self.encoding][1] * self.channels


def read_wav_header(file: io.BufferedReader) -> tuple[bytes, RawFormat | None, int | None]:
    """Read up to the samples: (the bytes read, the format if it is plain WAV, its data's size)."""
    seen = bytearray(file.read(12))
    if not seen.startswith((b"RIFF", b"RF64")) or seen[8:] != b"WAVE":
        return bytes(seen), None, None
    raw, long_size = None, 0
    while len(head := file.read(8)) == 8:
        seen += head
        name, size = struct.unpack("<4sI", head)
        if name == b"data":
            # A size of 0 is true only if the file's own size says that more chunks follow.
            finished = len(seen) - 8 < int.from_bytes(seen[4:8], "little") < _PLACEHOLDERS_FROM
            known = size < _PLACEHOLDERS_FROM and (size > 0 or (finished and _at_chunk(file)))
            return bytes(seen), raw, long_size or (size if known else None)
        if len(seen) + size > _MAX_HEADER_BYTES:
            return bytes(seen), None, None
        seen += (body := file.read(size + size % 2))
        if name == b"ds64":  # RF64's true sizes, or zeros from a pipe
            long_size = int.from_bytes(body[8:16], "little")
        if name == b"fmt " and len(body) >= 16:
            tag, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", body)
            if tag == _EXTENSIBLE:
                tag = int.from_bytes(body[24:26], "little")
            encoding = _BY_TAG_AND_BITS.get((tag, bits))
            raw = RawFormat(rate, channels, encoding) if encoding else None
    return bytes(seen + head), None, None


def _at_chunk(file: io.BufferedReader) -> bool:
    return file.peek(4)[:4].strip().isalnum()


def raw_blocks(read: Callable[[int], bytes], raw: RawFormat, size: int | None) -> Iterator[Floats]:
    """Yield samples as soon as they come, until `size` bytes or the end."""
    pending, limit = b"", min(raw.sample_rate * raw.stride, 1 << 20)
    while size != 0 and (data := read(limit if size is None else min(limit, size))):
        size = None if size is None else size - len(data)
        pending += data
        if whole := len(pending) - len(pending) % raw.stride:
            yield soundfile.read(
                io.BytesIO(pending[:whole]),
                format="RAW",
                subtype=ENCODINGS[raw.encoding][0],
                endian="LITTLE",
                samplerate=raw.sample_rate,
                channels=raw.channels,
                dtype="float32",
                always_2d=True,
            )[0]
            pending = pending[whole:]
    if pending.strip(b"\0"):  # a zero may be RIFF's padding
        raise FormatError(f"the audio ends inside a sample; is it {raw.channels} x {raw.encoding}?")


def streaming_wav_header(sample_rate: int, channels: int) -> bytes:
    """For 16-bit samples, of a length that is not known yet."""
    return struct.pack(
        "<4sI4s4sIHHIIHH4sI",
        *(b"RIFF", _UNKNOWN_LENGTH, b"WAVE", b"fmt ", 16, 1, channels, sample_rate),
        *(2 * channels * sample_rate, 2 * channels, 16, b"data", _UNKNOWN_LENGTH),
    )
