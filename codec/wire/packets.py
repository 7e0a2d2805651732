"""The binary messages of the wire protocol. docs/protocol.md specifies them."""

import struct
from dataclasses import dataclass

from ..arrays import Codes
from ..bitstream.packing import pack_codes, packed_size, unpack_codes
from ..errors import FormatError

MAX_CODEBOOKS = 16
PCM_TAG = b"\x01"
CODES_TAG = b"\x02"
FRAME_NUMBERS = 1 << 16

_HEADER = struct.Struct("<cBH")  # tag, codebooks, first frame number
_CODED = 0x80
HEADER_BYTES = _HEADER.size


@dataclass(frozen=True)
class Packet:
    frame: int
    """The number of its first frame. It wraps on the wire."""
    codes: Codes
    """[frames, codebooks]"""

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[0], self.codes.shape[1]

    def to_bytes(self) -> bytes:
        header = _HEADER.pack(CODES_TAG, self.codes.shape[1], self.frame % FRAME_NUMBERS)
        return header + pack_codes(self.codes)

    @classmethod
    def from_bytes(cls, message: bytes) -> "Packet":
        if isinstance(packet := parse_packet(message), CodedPacket):
            raise FormatError("entropy-coded codes came in a stream that did not ask for them")
        return packet


@dataclass(frozen=True)
class CodedPacket:
    """One entropy-coded frame. Only a coder that has had every earlier frame can read it."""

    frame: int
    codebooks: int
    payload: bytes

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.codebooks

    def to_bytes(self) -> bytes:
        header = _HEADER.pack(CODES_TAG, _CODED | self.codebooks, self.frame % FRAME_NUMBERS)
        return header + self.payload


def parse_packet(message: bytes) -> Packet | CodedPacket:
    truncated = FormatError(f"truncated codes: a message of {len(message)} bytes holds no frame")
    if len(message) < _HEADER.size:
        raise truncated
    tag, kind, frame = _HEADER.unpack_from(message)
    codebooks, payload = kind & ~_CODED, message[_HEADER.size :]
    if tag != CODES_TAG:
        raise FormatError(f"a message that starts with byte {tag[0]} is not codes")
    if not 1 <= codebooks <= MAX_CODEBOOKS:
        raise FormatError(f"codes must have 1 to {MAX_CODEBOOKS} codebooks, not {codebooks}")
    if kind & _CODED:
        if len(payload) >= packed_size(1, codebooks):
            raise FormatError("an entropy-coded frame must be shorter than a plain one")
        return CodedPacket(frame, codebooks, payload)
    if not payload:
        raise truncated
    return Packet(frame, unpack_codes(payload, codebooks))
