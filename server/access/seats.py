"""A call's seats, and the streams that do the coding for members who cannot run the codec.

Such a member needs an encoder, and a decoder for each other talker. All of them are reserved when
it opens the first, and one more before each new talker is let in. So a full server refuses the
newcomer, and never a decoder that a member needs in order to hear the newcomer.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from ...codec.wire import MAX_CALL_LISTENERS, MAX_CALL_TALKERS, ProtocolError, StreamConfig
from ..transport.link import Link
from .admission import Admission
from .tickets import Grant

_CLOSING_SECONDS = 1  # how long a client gets to close a stream that it no longer needs


@dataclass
class _Party:
    """The members who hold one ticket, or the token. A stream does not say whose it is."""

    members: int = 0
    coded: int = 0
    """For how many of them the server does the coding."""
    streams: dict[str, list[Link]] = field(default_factory=lambda: {"encode": [], "decode": []})


class Seats:
    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._parties: dict[Grant, _Party] = {}
        self._reserved = Counter[Grant]()

    @contextmanager
    def taking(self, link: Link, grant: Grant) -> Iterator[None]:
        """Hold a seat for the length of the block. A listener takes no talker's."""
        kind = "listeners" if grant.listen else "talkers"
        most = MAX_CALL_LISTENERS if grant.listen else MAX_CALL_TALKERS
        if self._count(listen=grant.listen) >= most:
            raise ProtocolError("call_full", f"a call holds {most} {kind} at most")
        decoders = sum(party.coded for party in self._parties.values())
        if decoders and not grant.listen:
            self._admission.check_spare(decoders)
        with self._admission.seat(link, grant, talks=not grant.listen):
            party = self._parties.setdefault(grant, _Party())
            party.members += 1
            self._reserve()
            try:
                yield
            finally:
                self._leave(grant, party)

    @asynccontextmanager
    async def coding(self, link: Link, grant: Grant, settings: StreamConfig) -> AsyncIterator[None]:
        """Hold one of a member's streams for the length of the block."""
        party = await self._party_with_room(grant, settings.mode)
        streams = party.streams[settings.mode]
        if len(streams) >= party.coded * self._allowance(grant, settings.mode):
            self._admission.check_reservation(grant, self._count(listen=False))
            party.coded += 1
            self._reserve()
        streams.append(link)
        try:
            with self._admission.stream(link, grant, settings, is_reserved=True):
                yield
        finally:
            streams.remove(link)

    async def _party_with_room(self, grant: Grant, mode: str) -> _Party:
        """A stream that replaces another may arrive before the close of that one does."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        while party := self._parties.get(grant):
            if len(party.streams[mode]) < party.members * self._allowance(grant, mode):
                return party
            if time.monotonic() > deadline:
                raise ProtocolError(
                    "busy", "a member gets one encoder, and one decoder for each other talker"
                )
            await asyncio.sleep(0.05)
        raise not_a_member()

    def _count(self, listen: bool) -> int:
        return sum(party.members for g, party in self._parties.items() if g.listen == listen)

    def _allowance(self, grant: Grant, mode: str) -> int:
        """How many streams of `mode` one member may have."""
        encoders = 0 if grant.listen else 1
        return encoders if mode == "encode" else self._count(listen=False) - encoders

    def _leave(self, grant: Grant, party: _Party) -> None:
        party.members -= 1
        party.coded = min(party.coded, party.members)
        if not party.members:
            del self._parties[grant]
            self._end_surplus(grant, party)
        self._reserve()
        asyncio.get_running_loop().call_later(_CLOSING_SECONDS, self._end_all_surplus)

    def _end_all_surplus(self) -> None:
        for grant, party in self._parties.items():
            self._end_surplus(grant, party)

    def _end_surplus(self, grant: Grant, party: _Party) -> None:
        for mode, streams in party.streams.items():
            for link in streams[party.coded * self._allowance(grant, mode) :]:
                link.fail(ProtocolError("busy", "the member that this stream was for has left"))

    def _reserve(self) -> None:
        """Each member's encoder and decoders come to one stream for each talker."""
        talkers = self._count(listen=False)
        self._admission.reserved -= self._reserved
        self._reserved = Counter({g: party.coded * talkers for g, party in self._parties.items()})
        self._admission.reserved += self._reserved


def not_a_member() -> ProtocolError:
    return ProtocolError("bad_setting", "join the call before opening streams for it")
