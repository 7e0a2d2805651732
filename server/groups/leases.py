"""What each member of a call holds of the server. One who returns takes its lease over.

A member who cannot run the codec needs an encoder, and a decoder for each other talker. All of them
are reserved when it opens the first, and one more before each new talker is let in. So a full
server refuses the newcomer, and never a decoder that a member needs in order to hear the newcomer.
"""

import asyncio
import hmac
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field

from ...codec.wire import MAX_CALL_LISTENERS, MAX_CALL_TALKERS, ProtocolError
from ..streams.handshake import Visit
from ..transport.link import Link
from .admission import Admission
from .tickets import Grant, secret_bytes

_CLOSING_SECONDS = 1  # how long a client gets to close a stream that it no longer needs


@dataclass(eq=False, repr=False)
class Lease:
    visit: Visit
    """The websocket that holds it."""
    key: str = ""
    """Lets one other websocket take it over."""
    is_coded: bool = False
    """Whether the server does its coding."""
    streams: dict[str, list[Link]] = field(default_factory=lambda: {"encode": [], "decode": []})
    admitted: ExitStack = field(default_factory=ExitStack)

    def hand_to(self, visit: Visit) -> None:
        """Its streams broke with the websocket, but what is reserved for them stays."""
        self.visit = visit
        self.key = secrets.token_urlsafe(16)
        self.end_streams("encode", 0)
        self.end_streams("decode", 0)

    def opens_with(self, key: object) -> bool:
        return _is_same(key, self.key)

    def was_taken_with(self, token: object) -> bool:
        return _is_same(token, self.visit.settings.token)

    def end_streams(self, mode: str, keep: int) -> None:
        for link in self.streams[mode][keep:]:
            link.fail(ProtocolError("busy", "the member that this stream was for has left"))


class Leases:
    """Those of one call."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._leases: list[Lease] = []
        self._reserved = Counter[Grant]()

    def take(self, visit: Visit, replacing: Lease | None) -> Lease:
        """A new lease, or `busy` or `call_full`. `replacing` is about to be given up."""
        grant = visit.grant
        replaces = replacing is not None and replacing.visit.grant.listen == grant.listen
        kind = "listeners" if grant.listen else "talkers"
        most = MAX_CALL_LISTENERS if grant.listen else MAX_CALL_TALKERS
        if self._count(listen=grant.listen) - replaces >= most:
            raise ProtocolError("call_full", f"a call holds {most} {kind} at most")
        decoders = sum(lease.is_coded for lease in self._leases)
        if decoders and not (grant.listen or replaces):
            self._admission.check_spare(decoders)
        lease = Lease(visit, is_coded=bool(replaces and replacing and replacing.is_coded))
        lease.admitted.enter_context(self._admission.lease(None, grant, not grant.listen, replaces))
        self._leases.append(lease)
        self._reserve()
        return lease

    def give_up(self, lease: Lease) -> None:
        self._leases.remove(lease)
        lease.admitted.close()
        lease.end_streams("encode", 0)
        lease.end_streams("decode", 0)
        self._reserve()
        asyncio.get_running_loop().call_later(_CLOSING_SECONDS, self._end_surplus)

    @asynccontextmanager
    async def coding(self, visit: Visit) -> AsyncIterator[None]:
        """Hold one of a member's streams for the length of the block."""
        lease = await self._lease_with_room(visit)
        if not lease.is_coded:
            self._admission.check_reservation(visit.grant, self._count(listen=False))
            lease.is_coded = True
            self._reserve()
        streams = lease.streams[visit.settings.mode]
        streams.append(visit.link)
        try:
            with self._admission.stream(visit.link, visit.grant, visit.settings, is_reserved=True):
                yield
        finally:
            streams.remove(visit.link)

    async def _lease_with_room(self, visit: Visit) -> Lease:
        """A stream that replaces another may arrive before the close of that one does.

        One with no key does not say whose it is, if several members hold its ticket.
        """
        mode = visit.settings.mode
        deadline = time.monotonic() + _CLOSING_SECONDS
        while leases := [each for each in self._leases if each.visit.grant == visit.grant]:
            leases = [each for each in leases if each.opens_with(visit.settings.resume)] or leases
            for lease in sorted(leases, key=lambda each: each.is_coded)[::-1]:  # the newest first
                if len(lease.streams[mode]) < self._allowance(lease, mode):
                    return lease
            if time.monotonic() > deadline:
                cause = "a member gets one encoder, and one decoder for each other talker"
                raise ProtocolError("busy", cause)
            await asyncio.sleep(0.05)
        raise not_a_member()

    def _count(self, listen: bool) -> int:
        return sum(lease.visit.grant.listen == listen for lease in self._leases)

    def _allowance(self, lease: Lease, mode: str) -> int:
        encoders = 0 if lease.visit.grant.listen else 1
        return encoders if mode == "encode" else self._count(listen=False) - encoders

    def _end_surplus(self) -> None:
        for lease in self._leases:
            lease.end_streams("decode", self._allowance(lease, "decode"))

    def _reserve(self) -> None:
        """Each member's encoder and decoders come to one stream for each talker."""
        coded = [lease.visit.grant for lease in self._leases if lease.is_coded]
        self._admission.reserved -= self._reserved
        self._reserved = Counter(coded * self._count(listen=False))
        self._admission.reserved += self._reserved


def not_a_member() -> ProtocolError:
    return ProtocolError("bad_setting", "join the call before opening streams for it")


def _is_same(offered: object, secret: object) -> bool:
    if not (isinstance(offered, str) and isinstance(secret, str)):
        return False
    return hmac.compare_digest(secret_bytes(offered), secret_bytes(secret))
