"""The RTP packets of a call. docs/call-packets.md specifies them."""

import io
import struct
from dataclasses import dataclass
from typing import NamedTuple

from ...bitstream.packing import pack_codes, packed_size, read_codes
from ...errors import FormatError
from ..packets import Segment

RTP_TAG = b"\x80"
"""RTP's version 2. On a websocket it tells these packets from other binary messages."""
MAX_PACKET_BYTES = 1190
"""Sealed, it still fits the least MTU of IPv6."""
NONCE_BYTES = 8
SEQUENCE_NUMBERS = 1 << 16

_HEADER = struct.Struct("!cBHII")  # version, marker and payload type, sequence, timestamp, SSRC
_REPORT = struct.Struct("!HHHH")
_SEGMENT = struct.Struct("!BHB")  # member, first frame, frames and codebooks
_HAS_REPORT = 0x80
_PLAIN = 96
_WITH_NONCE = 97

HEADER_BYTES = _HEADER.size
REPORT_BYTES = _REPORT.size
MAX_SEGMENTS_BYTES = MAX_PACKET_BYTES - HEADER_BYTES - NONCE_BYTES - REPORT_BYTES


class Report(NamedTuple):
    """What a receiver tells the sender of their line. Each field has 16 bits."""

    rate: int
    """The IP bytes a second that the line takes. 0: no limit was found."""
    loss: int
    """In thousandths, plus 1,024 times the longest burst, for a peer that knows of that."""
    echo_ms: int
    """The low bits of the newest timestamp that has come."""
    held_ms: int
    """How long ago it came."""


@dataclass(frozen=True)
class RtpPacket:
    sequence: int
    sent_ms: int
    """By the sender's clock, from any origin."""
    ssrc: int = 0
    nonce: bytes | None = None
    """A server's challenge to an address, or a client's answer."""
    report: Report | None = None
    segments: tuple[Segment, ...] = ()

    def to_bytes(self, code_bits: int) -> bytes:
        kind = (_WITH_NONCE if self.nonce else _PLAIN) | (_HAS_REPORT if self.report else 0)
        parts = [_HEADER.pack(RTP_TAG, kind, self.sequence, self.sent_ms, self.ssrc)]
        if self.nonce:
            parts.append(self.nonce)
        if self.report:
            parts.append(_REPORT.pack(*self.report))
        for segment in self.segments:
            frames, codebooks = segment.codes.shape
            parts.append(_SEGMENT.pack(segment.member, segment.frame, frames << 5 | codebooks - 1))
            parts.append(pack_codes(segment.codes, code_bits))
        return b"".join(parts)

    @classmethod
    def from_bytes(cls, data: bytes, code_bits: int) -> "RtpPacket":
        """Raises `FormatError` for anything but a whole packet."""
        if len(data) > MAX_PACKET_BYTES:
            raise FormatError(f"a call's packet may hold {MAX_PACKET_BYTES} bytes")
        rest = io.BytesIO(data)

        def take(size: int) -> bytes:
            if len(part := rest.read(size)) < size:
                raise FormatError(f"a call's packet of {len(data)} bytes is truncated")
            return part

        tag, kind, sequence, sent_ms, ssrc = _HEADER.unpack(take(HEADER_BYTES))
        payload_type = kind & ~_HAS_REPORT
        if tag != RTP_TAG or payload_type not in (_PLAIN, _WITH_NONCE):
            raise FormatError("this is not a call's packet")
        nonce = take(NONCE_BYTES) if payload_type == _WITH_NONCE else None
        report = Report(*_REPORT.unpack(take(REPORT_BYTES))) if kind & _HAS_REPORT else None
        segments = []
        while rest.tell() < len(data):
            member, frame, shape = _SEGMENT.unpack(take(_SEGMENT.size))
            frames, codebooks = shape >> 5, (shape & 31) + 1
            packed = take(packed_size(frames, codebooks, code_bits))
            codes = read_codes(packed, frames, codebooks, code_bits)
            segments.append(Segment(member, frame, codes))
        return cls(sequence, sent_ms, ssrc, nonce, report, tuple(segments))


def segment_bytes(frames: int, codebooks: int, code_bits: int) -> int:
    return _SEGMENT.size + packed_size(frames, codebooks, code_bits)


def read_ssrc(data: bytes) -> int:
    """Whose packet this claims to be. SRTP leaves the header readable."""
    return int.from_bytes(data[HEADER_BYTES - 4 : HEADER_BYTES])
