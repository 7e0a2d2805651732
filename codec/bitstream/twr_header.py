"""The header of a `.twr` file. docs/file-format.md specifies it."""

import struct
import zlib
from dataclasses import dataclass

from ..arrays import CODE_BITS, MAX_CHANNELS, MAX_CODE_BITS, MAX_CODEBOOKS, MAX_RATE, MIN_RATE
from ..errors import FormatError

MAGIC = b"\x89TWR"
VERSION = 2
"""The newest version."""
MAX_NAME_BYTES = 64
CRC = struct.Struct("<I")

_FIELDS = struct.Struct("<4sBBHIIII8s8s")  # what both versions start with
_VERSION_1_CODEBOOKS = 16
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

    @property
    def oldest_version(self) -> int:
        """The first version of the format that can hold these codes. It is the one written."""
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


def sealed(data: bytes, seed: int = 0) -> bytes:
    return data + CRC.pack(zlib.crc32(data, seed))


def is_intact(data: bytes | bytearray, seed: int = 0) -> bool:
    return zlib.crc32(data[: -CRC.size], seed) == checksum_of(data)


def checksum_of(data: bytes | bytearray) -> int:
    return int.from_bytes(data[-CRC.size :], "little")


def pack_header(header: Header) -> bytes:
    name = header.model.encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore").encode()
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
    version = start[4] if len(start) > 4 else 1
    if version > VERSION:
        raise FormatError(
            f"format version {version} is newer than this Tonewire reads ({VERSION}); upgrade"
        )
    name_at = _name_offset(version)
    if len(start) < name_at:
        return name_at
    return name_at + min(start[name_at - 1], MAX_NAME_BYTES) + CRC.size


def unpack_header(data: bytes) -> tuple[int, Header]:
    """A whole header -> (its version, its fields)."""
    if not is_intact(data):
        raise FormatError("damaged: the header fails its checksum")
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
    if not (
        version >= header.oldest_version
        and 1 <= codebooks <= MAX_CODEBOOKS
        and 1 <= header.code_bits <= MAX_CODE_BITS
        and 1 <= channels <= MAX_CHANNELS
        and MIN_RATE <= min(rate, model_rate) <= max(rate, model_rate) <= MAX_RATE
        and frame > 0
    ):
        raise FormatError("damaged: the header holds an impossible value")
    return version, header


def _name_offset(version: int) -> int:
    return _FIELDS.size + (2 if version > 1 else 1)
