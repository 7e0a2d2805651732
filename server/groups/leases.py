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
from ..access.admission import Admission
from ..access.tickets import Grant, secret_bytes
from ..streams.handshake import Visit
from ..transport.link import Disconnected, Link
from .calls import Call
from .participant import Participant

_CLOSING_SECONDS = 1  # how long a client gets to close a stream that it no longer needs


def _new_key() -> str:
    return secrets.token_urlsafe(16)


@dataclass(eq=False, repr=False)
class Lease:
    visit: Visit
    """The websocket that holds it."""
    participant: Participant
    admitted: ExitStack
    is_coded: bool
    """Whether the server does its coding."""
    key: str = field(default_factory=_new_key)
    """Lets one other websocket take it over."""
    streams: dict[str, list[Link]] = field(default_factory=lambda: {"encode": [], "decode": []})

    def hand_to(self, visit: Visit) -> None:
        """Its streams broke with the websocket, but what is reserved for them stays."""
        self.visit.link.fail(Disconnected())
        self.visit, self.key = visit, _new_key()
        self.end_streams("encode", "decode")

    def end_streams(self, *modes: str, keep: int = 0) -> None:
        for link in (link for mode in modes for link in self.streams[mode][keep:]):
            link.fail(ProtocolError("busy", "the member that this stream was for has left"))


class Leases:
    """Those of one call."""

    def __init__(self, call: Call, admission: Admission) -> None:
        self.held: list[Lease] = []
        self._call = call
        self._admission = admission
        self._reserved = Counter[Grant]()

    def opened_by(self, key: object) -> Lease | None:
        return next((lease for lease in self.held if is_same(key, lease.key)), None)

    def take(self, visit: Visit, replacing: Lease | None) -> Lease:
        """Join the call. A refusal, `busy` or `call_full`, leaves `replacing` as it was."""
        grant, settings = visit.grant, visit.settings
        replaces = replacing is not None and replacing.visit.grant.listen == grant.listen
        kind = "listeners" if grant.listen else "talkers"
        most = MAX_CALL_LISTENERS if grant.listen else MAX_CALL_TALKERS
        if self._count(listen=grant.listen) - replaces >= most:
            raise ProtocolError("call_full", f"a call holds {most} {kind} at most")
        decoders = sum(lease.is_coded for lease in self.held)
        if decoders and not (grant.listen or replaces):
            self._admission.check_spare(decoders)
        admitted = ExitStack()
        admitted.enter_context(self._admission.lease(None, grant, not grant.listen, replaces))
        if replacing:
            replacing.visit.link.fail(Disconnected())
            self.give_up(replacing)
        participant = self._call.join(settings.name, grant, settings.recording)
        is_coded = bool(replaces and replacing and replacing.is_coded)
        self.held.append(Lease(visit, participant, admitted, is_coded))
        self._reserve()
        return self.held[-1]

    def give_up(self, lease: Lease) -> None:
        self.held.remove(lease)
        self._call.leave(lease.participant)
        lease.admitted.close()
        lease.end_streams("encode", "decode")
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
        while leases := [each for each in self.held if each.visit.grant == visit.grant]:
            leases = [each for each in leases if is_same(visit.settings.resume, each.key)] or leases
            for lease in sorted(leases, key=lambda each: each.is_coded)[::-1]:  # the newest first
                if len(lease.streams[mode]) < self._allowance(lease, mode):
                    return lease
            if time.monotonic() > deadline:
                cause = "a member gets one encoder, and one decoder for each other talker"
                raise ProtocolError("busy", cause)
            await asyncio.sleep(0.05)
        raise not_a_member()

    def _count(self, listen: bool) -> int:
        return sum(lease.visit.grant.listen == listen for lease in self.held)

    def _allowance(self, lease: Lease, mode: str) -> int:
        encoders = 0 if lease.visit.grant.listen else 1
        return encoders if mode == "encode" else self._count(listen=False) - encoders

    def _end_surplus(self) -> None:
        for lease in self.held:
            lease.end_streams("decode", keep=self._allowance(lease, "decode"))

    def _reserve(self) -> None:
        """Each member's encoder and decoders come to one stream for each talker."""
        coded = [lease.visit.grant for lease in self.held if lease.is_coded]
        self._admission.reserved -= self._reserved
        self._reserved = Counter(coded * self._count(listen=False))
        self._admission.reserved += self._reserved


def not_a_member() -> ProtocolError:
    return ProtocolError("bad_setting", "join the call before opening streams for it")


def is_same(offered: object, secret: object) -> bool:
    if not (isinstance(offered, str) and isinstance(secret, str)):
        return False
    return hmac.compare_digest(secret_bytes(offered), secret_bytes(secret))
