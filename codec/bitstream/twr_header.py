"""The header of a `.twr` file. docs/file-format.md specifies it."""

import struct
import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..arrays import CODE_BITS, MAX_CHANNELS, MAX_CODEBOOKS, MAX_RATE, MIN_RATE
from ..errors import FormatError

MAGIC = b"\x89TWR"
VERSION = 3
"""The newest version."""
MAX_NAME_BYTES = 64
MAX_HEADER_BYTES = 1 << 20
MAX_NUMBER_BYTES = 5
CRC = struct.Struct("<I")

_FIELDS = struct.Struct("<4sBBHIIII8s8s")  # what versions 1 and 2 start with
_VERSION_1_CODEBOOKS = 16
_VERSION_2_CODE_BITS = 11
_MAX_CODE_BITS = 15  # so that a block's size fits its 16 bits
_NO_PRIOR = bytes(8)


@dataclass(frozen=True)
class Header:
    model: str
    fingerprint: str
    codebooks: int
    sample_rate: int
    """The source's, as is `channels`."""
    channels: int
    model_sample_rate: int
    frame_samples: int
    delay_samples: int
    prior_fingerprint: str | None = None
    code_bits: int = CODE_BITS
    tags: tuple[tuple[str, str], ...] = ()
    """(name, text), as in a Vorbis comment."""

    @property
    def oldest_version(self) -> int:
        """The first version of the format that can hold it. It is the one written."""
        if self.tags or self.code_bits > _VERSION_2_CODE_BITS:
            return 3
        return 1 if self.code_bits == CODE_BITS and self.codebooks <= _VERSION_1_CODEBOOKS else 2

    def frames_for(self, samples: int) -> int:
        """How many frames a source of `samples` is coded in."""
        resampled = -(-samples * self.model_sample_rate // self.sample_rate)
        return -(-(resampled + self.delay_samples) // self.frame_samples) if samples else 0

    def seconds(self, frames: int) -> float:
        return frames * self.frame_samples / self.model_sample_rate

    def bitrate(self, codebooks: int) -> float:
        """Bits a second of that many bare codes a frame."""
        return codebooks * self.code_bits * self.model_sample_rate / self.frame_samples


class Start(NamedTuple):
    """All that a file's first bytes say."""

    version: int
    header: Header
    samples: int | None = None
    """The source's length, which only a short file gives here."""


# Version 3 gives these by their place, from 1. The lists only ever grow.
_LISTED_MODELS = (
    Header("mini", "1adf3bb158e5ec4b", 0, 0, 0, 16_000, 1280, 352, code_bits=10),
    Header("kyutai/mimi", "d8f467282a30a757", 0, 0, 0, 24_000, 1920, 0, code_bits=11),
)
_LISTED_PRIORS = (None, "d8ea649877b23165", "a87ac646960b4020", "26d7b0ef5b0bdb36")


def pack_number(number: int) -> bytes:
    """LEB128: seven bits a byte, the lowest first, with the top bit set on all but the last."""
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + pack_number(rest) if rest else bytes([low])


def number_at(data: bytes | bytearray, at: int) -> tuple[int | None, int]:
    """(the number, where it ends). If `data` stops too soon, (None, one byte more than it has)."""
    number = 0
    for place, byte in enumerate(data[at : at + MAX_NUMBER_BYTES]):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            return number, at + place + 1
    if len(data) >= at + MAX_NUMBER_BYTES:
        raise FormatError("damaged: a number has no end")
    return None, len(data) + 1


def sealed(data: bytes, seed: int = 0) -> bytes:
    return data + CRC.pack(zlib.crc32(data, seed))


def is_intact(data: bytes | bytearray, seed: int = 0) -> bool:
    return zlib.crc32(data[: -CRC.size], seed) == checksum_of(data)


def checksum_of(data: bytes | bytearray) -> int:
    return int.from_bytes(data[-CRC.size :], "little")


def pack_header(header: Header, samples: int | None = None) -> bytes:
    """With `samples`, for a short file."""
    name = header.model.encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore").encode()
    if samples is not None or header.oldest_version == 3:
        body = _pack_version_3(header, name, samples)
        if len(body) > MAX_HEADER_BYTES:
            raise FormatError(f"its tags take more than {MAX_HEADER_BYTES >> 20} MiB")
        return sealed(MAGIC + b"\3" + pack_number(len(body)) + body)
    fields = _FIELDS.pack(
        MAGIC,
        header.oldest_version,
        header.codebooks,
        header.channels,
        header.sample_rate,
        header.model_sample_rate,
        header.frame_samples,
        header.delay_samples,
        bytes.fromhex(header.fingerprint),
        bytes.fromhex(header.prior_fingerprint or ""),
    )
    code_bits = bytes([header.code_bits]) if header.oldest_version > 1 else b""
    return sealed(fields + code_bits + bytes([len(name)]) + name)


def header_size(start: bytes | bytearray) -> int:
    """How long the header is that begins with `start`, as far as those bytes tell."""
    if not MAGIC.startswith(start[:4]):
        raise FormatError("not a Tonewire file")
    if len(start) <= len(MAGIC):
        return len(MAGIC) + 1
    if (version := start[4]) > VERSION:
        raise FormatError(
            f"format version {version} is newer than this Tonewire reads ({VERSION}); upgrade"
        )
    if version == 3:
        size, body_at = number_at(start, len(MAGIC) + 1)
        return body_at if size is None else body_at + min(size, MAX_HEADER_BYTES) + CRC.size
    name_at = _name_offset(version)
    if len(start) < name_at:
        return name_at
    return name_at + min(start[name_at - 1], MAX_NAME_BYTES) + CRC.size


def unpack_header(data: bytes) -> Start:
    """From a whole header."""
    if not is_intact(data):
        raise FormatError("damaged: the header fails its checksum")
    start = _unpack_version_3(data) if data[4] == 3 else _unpack_versions_1_and_2(data)
    header = start.header
    rates = (header.sample_rate, header.model_sample_rate)
    if not (
        start.version >= header.oldest_version
        and 1 <= header.codebooks <= MAX_CODEBOOKS
        and 1 <= header.code_bits <= _MAX_CODE_BITS
        and 1 <= header.channels <= MAX_CHANNELS
        and MIN_RATE <= min(rates) <= max(rates) <= MAX_RATE
        and header.frame_samples > 0
    ):
        raise _impossible()
    return start


def _impossible() -> FormatError:
    return FormatError("damaged: the header holds an impossible value")


def _name_offset(version: int) -> int:
    return _FIELDS.size + (2 if version > 1 else 1)


def _unpack_versions_1_and_2(data: bytes) -> Start:
    _, version, codebooks, channels, rate, model_rate, frame, delay, fingerprint, prior = (
        _FIELDS.unpack_from(data)
    )
    header = Header(
        model=data[_name_offset(version) : -CRC.size].decode(errors="replace"),
        fingerprint=fingerprint.hex(),
        codebooks=codebooks,
        sample_rate=rate,
        channels=channels,
        model_sample_rate=model_rate,
        frame_samples=frame,
        delay_samples=delay,
        prior_fingerprint=None if prior == _NO_PRIOR else prior.hex(),
        code_bits=data[_FIELDS.size] if version > 1 else CODE_BITS,
    )
    return Start(version, header)


def _pack_version_3(header: Header, name: bytes, samples: int | None) -> bytes:
    def numbers(*values: int) -> bytes:
        return b"".join(map(pack_number, values))

    def text(data: bytes) -> bytes:
        return pack_number(len(data)) + data

    model = replace(header, codebooks=0, sample_rate=0, channels=0, prior_fingerprint=None, tags=())
    if model in _LISTED_MODELS:
        body = numbers(_LISTED_MODELS.index(model) + 1)
    else:
        framing = (model.model_sample_rate, model.frame_samples, model.delay_samples)
        body = numbers(0, *framing, model.code_bits) + bytes.fromhex(model.fingerprint) + text(name)
    if (prior := header.prior_fingerprint) in _LISTED_PRIORS:
        body += numbers(_LISTED_PRIORS.index(prior) + 1)
    else:
        body += numbers(0) + bytes.fromhex(prior or "")
    length = 0 if samples is None else samples + 1
    body += numbers(header.codebooks, header.channels, header.sample_rate, length)
    return body + b"".join(
        text(part.encode(errors="replace")) for tag in header.tags for part in tag
    )


def _unpack_version_3(data: bytes) -> Start:
    fields = _Fields(data[len(MAGIC) + 1 : -CRC.size])
    fields.number()  # the size
    if place := fields.place_in(_LISTED_MODELS):
        model = _LISTED_MODELS[place - 1]
    else:
        rate, frame, delay, bits = (fields.number() for _ in range(4))
        fingerprint = fields.take(8).hex()
        model = Header(fields.text(), fingerprint, 0, 0, 0, rate, frame, delay, code_bits=bits)
    place = fields.place_in(_LISTED_PRIORS)
    prior = _LISTED_PRIORS[place - 1] if place else fields.take(8).hex()
    codebooks, channels, rate, length = (fields.number() for _ in range(4))
    tags = []
    while fields.remain:
        tags.append((fields.text(), fields.text()))
    header = replace(
        model,
        codebooks=codebooks,
        channels=channels,
        sample_rate=rate,
        prior_fingerprint=prior,
        tags=tuple(tags),
    )
    return Start(3, header, length - 1 if length else None)


class _Fields:
    """Reads the fields of a version 3 header in turn."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    @property
    def remain(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._data):
            raise _impossible()
        return self._data[self._at - size : self._at]

    def number(self) -> int:
        number, self._at = number_at(self._data, self._at)
        if number is None:
            raise _impossible()
        return number

    def text(self) -> str:
        return self.take(self.number()).decode(errors="replace")

    def place_in(self, listed: tuple[object, ...]) -> int:
        if (place := self.number()) > len(listed):
            raise FormatError("its model or prior is newer than this Tonewire; upgrade")
        return place
