"""The binary messages of the wire protocol. docs/protocol.md specifies them."""

import struct
from dataclasses import dataclass

from ..arrays import MAX_CODEBOOKS, Codes
from ..errors import FormatError
from .packing import pack_codes, unpack_codes

PCM_TAG = b"\x01"
CODES_TAG = b"\x02"
FRAME_NUMBERS = 1 << 16

_HEADER = struct.Struct("<cBH")  # tag, codebooks, first frame number


@dataclass(frozen=True)
class Packet:
    frame: int
    """The number of its first frame. It wraps on the wire."""
    codes: Codes
    """[frames, codebooks]"""

    def to_bytes(self) -> bytes:
        header = _HEADER.pack(CODES_TAG, self.codes.shape[1], self.frame % FRAME_NUMBERS)
        return header + pack_codes(self.codes)

    @classmethod
    def from_bytes(cls, message: bytes) -> "Packet":
        if len(message) <= _HEADER.size:
            raise FormatError(f"truncated codes: a message of {len(message)} bytes holds no frame")
        tag, codebooks, frame = _HEADER.unpack_from(message)
        if tag != CODES_TAG:
            raise FormatError(f"a message that starts with byte {tag[0]} is not codes")
        if not 1 <= codebooks <= MAX_CODEBOOKS:
            raise FormatError(f"codes must have 1 to {MAX_CODEBOOKS} codebooks, not {codebooks}")
        return cls(frame, unpack_codes(message[_HEADER.size :], codebooks))
