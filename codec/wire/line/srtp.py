"""Seals and opens one member's datagrams, with libsrtp."""

from typing import Literal

from pylibsrtp import Error, Policy, Session

from ...errors import FormatError
from .offer import DatagramOffer
from .rtp import HEADER_BYTES, MAX_PACKET_BYTES

TAG_BYTES = 10

Fault = Literal["truncated", "oversized", "unknown", "forged", "replayed", "malformed"]


class BadDatagram(FormatError):
    def __init__(self, fault: Fault) -> None:
        super().__init__(f"a datagram is {fault}")
        self.fault = fault


def check_size(datagram: bytes) -> None:
    if len(datagram) < HEADER_BYTES + TAG_BYTES:
        raise BadDatagram("truncated")
    if len(datagram) > MAX_PACKET_BYTES + TAG_BYTES:
        raise BadDatagram("oversized")


class Srtp:
    """Each direction has a key of its own, so no packet can be sent back to where it came from."""

    def __init__(self, offer: DatagramOffer, is_server: bool) -> None:
        up, down = (
            Session(Policy(bytes.fromhex(key), Policy.SSRC_SPECIFIC, offer.ssrc))
            for key in (offer.up_key, offer.down_key)
        )
        self._sending, self._receiving = (down, up) if is_server else (up, down)

    def seal(self, packet: bytes) -> bytes:
        return self._sending.protect(packet)

    def open(self, datagram: bytes) -> bytes:
        """Raises `BadDatagram` unless the other end sealed it, and it has not come before."""
        check_size(datagram)
        try:
            return self._receiving.unprotect(datagram)
        except Error as error:
            raise BadDatagram("replayed" if "replay" in str(error) else "forged") from error
