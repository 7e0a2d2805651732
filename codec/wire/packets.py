"""The binary messages of the wire protocol. docs/protocol.md specifies them."""

import struct
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import CODE_BITS, MAX_CODEBOOKS, Codes
from ..bitstream.packing import pack_codes, packed_size, unpack_codes
from ..errors import FormatError

PCM_TAG = b"\x01"
MEMBER_TAG = b"\x04"
FRAME_NUMBERS = 1 << 16
MAX_SEGMENT_FRAMES = 7
"""The most that a segment of an RTP packet holds, and so the largest bundle."""

# Each width of codes has a first byte of its own, which a reader of the others refuses.
_BITS_BY_TAG = {b"\x02": 10, b"\x03": 11, b"\x05": 12}
CODE_TAGS = tuple(_BITS_BY_TAG)
_TAG_BY_BITS = {bits: tag for tag, bits in _BITS_BY_TAG.items()}

_HEADER = struct.Struct("<cBH")  # tag, codebooks, first frame number
_ENTROPY_CODED = 0x80
HEADER_BYTES = _HEADER.size


def wire_code_bits(codebook_size: int) -> int:
    """The width of a model's codes on the wire. Narrower ones than 10 bits are widened."""
    return max((codebook_size - 1).bit_length(), CODE_BITS)


@dataclass(frozen=True)
class Packet:
    """A message of plain codes.

    Example:
        Packet(258, np.array([[1023, 0, 1]])).to_bytes().hex(" ") == "02 03 02 01 ff c0 00 04"
    """

    frame: int
    """The number of its first frame. It wraps on the wire."""
    codes: Codes
    """[frames, codebooks]"""
    code_bits: int = CODE_BITS
    """10 to 12: `Ready.code_bits`."""

    @property
    def shape(self) -> tuple[int, int]:
        """(frames, codebooks)"""
        return self.codes.shape[0], self.codes.shape[1]

    def to_bytes(self) -> bytes:
        """The message as it is sent."""
        tag = _TAG_BY_BITS[self.code_bits]
        header = _HEADER.pack(tag, self.codes.shape[1], self.frame % FRAME_NUMBERS)
        return header + pack_codes(self.codes, self.code_bits)

    @classmethod
    def from_bytes(cls, message: bytes) -> "Packet":
        """Read a message, or raise `FormatError` if it is anything but plain codes."""
        if isinstance(packet := parse_packet(message), CodedPacket):
            raise FormatError("entropy-coded codes came in a stream that did not ask for them")
        return packet


@dataclass(frozen=True)
class CodedPacket:
    """One entropy-coded frame. Only a coder that has had every earlier frame can read it."""

    frame: int
    codebooks: int
    payload: bytes
    code_bits: int = CODE_BITS

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.codebooks

    def to_bytes(self) -> bytes:
        tag = _TAG_BY_BITS[self.code_bits]
        header = _HEADER.pack(tag, _ENTROPY_CODED | self.codebooks, self.frame % FRAME_NUMBERS)
        return header + self.payload


@dataclass(frozen=True)
class MemberCodes:
    """Codes from someone else in a call."""

    member: int
    """The `id` of their `Member` event."""
    packet: Packet

    @classmethod
    def from_bytes(cls, message: bytes) -> "MemberCodes":
        """Read a message that starts with `MEMBER_TAG`, or raise `FormatError`."""
        packet = Packet.from_bytes(message[2:])
        return cls(message[1], packet)


@dataclass(frozen=True)
class Segment:
    """Consecutive frames of one talker in a call. With none, the talker pauses here."""

    member: int
    frame: int
    codes: Codes
    """[frames, codebooks]"""

    @classmethod
    def pause(cls, member: int = 0, frame: int = 0) -> Self:
        return cls(member, frame % FRAME_NUMBERS, np.zeros((0, 1), np.int64))

    @property
    def is_pause(self) -> bool:
        return not len(self.codes)

    @property
    def end(self) -> int:
        """The number of the frame that follows."""
        return (self.frame + len(self.codes)) % FRAME_NUMBERS

    def to_message(self, code_bits: int) -> bytes:
        """As a plain message, which `MemberCodes` reads."""
        return (
            MEMBER_TAG + bytes([self.member]) + Packet(self.frame, self.codes, code_bits).to_bytes()
        )


def parse_packet(message: bytes) -> Packet | CodedPacket:
    """Read a code message of either kind and width.

    Raises:
        FormatError: It is truncated, or is not codes.
    """
    if len(message) < HEADER_BYTES:
        raise _no_frame(message)
    tag, kind, frame = _HEADER.unpack_from(message)
    if tag not in _BITS_BY_TAG:
        raise FormatError(f"a message that starts with byte {tag[0]} is not codes")
    code_bits = _BITS_BY_TAG[tag]
    codebooks = kind & ~_ENTROPY_CODED
    payload = message[HEADER_BYTES:]
    if not 1 <= codebooks <= MAX_CODEBOOKS:
        raise FormatError(f"codes must have 1 to {MAX_CODEBOOKS} codebooks, not {codebooks}")
    if kind & _ENTROPY_CODED:
        if len(payload) >= packed_size(1, codebooks, code_bits):
            raise FormatError("an entropy-coded frame must be shorter than a plain one")
        return CodedPacket(frame, codebooks, payload, code_bits)
    if not payload:
        raise _no_frame(message)
    return Packet(frame, unpack_codes(payload, codebooks, code_bits), code_bits)


def count_frames(message: bytes) -> int:
    """How many frames a code message holds, by its length alone. It need not be valid."""
    if len(message) <= HEADER_BYTES or not 1 <= message[1] <= MAX_CODEBOOKS:
        return 1
    frame_bits = message[1] * _BITS_BY_TAG.get(message[:1], CODE_BITS)
    return 8 * (len(message) - HEADER_BYTES) // frame_bits


def _no_frame(message: bytes) -> FormatError:
    return FormatError(f"truncated codes: a message of {len(message)} bytes holds no frame")
