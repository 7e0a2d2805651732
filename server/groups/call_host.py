"""A server's calls: it admits each member, and drives its `Participant` from the sockets."""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ...codec import Model
from ...codec.wire import Done, Message, ProtocolError, Ready, check_room, event_message
from ...codec.wire.line.offer import DatagramOffer
from ...codec.wire.line.plan import browser_plans
from ..access.admission import Admission
from ..access.tickets import Grant
from ..config import ServerConfig
from ..metrics import Metrics
from ..streams.clear_queue import ClearQueue
from ..streams.handshake import Visit, make_ready
from ..transport.datagrams import DatagramPort
from ..transport.link import Link
from ..transport.udp import Source
from ..transport.watchdog import Watchdog
from .calls import Call
from .leases import Lease, Leases, is_same, not_a_member
from .participant import Participant

GONE_SECONDS = 25
_OVERLAP_SECONDS = 12  # a member who resumes may talk by its old keys until the new ones work


@dataclass
class CallHost:
    model: Model
    config: ServerConfig
    admission: Admission
    port: DatagramPort
    metrics: Metrics
    by_name: dict[str | None, Leases] = field(default_factory=dict)
    """Those that someone is in."""

    def grant_of_member(self, name: str, start: Mapping[str, Any]) -> Grant | None:
        """A member outlives its ticket. So that still opens its streams, and lets it resume."""
        with suppress(ProtocolError, KeyError):
            for lease in self.by_name[check_room(name)].held:
                is_member = start.get("mode") != "call" or is_same(start.get("resume"), lease.key)
                if is_member and is_same(start.get("token"), lease.visit.settings.token):
                    return lease.visit.grant
        return None

    def coding(self, visit: Visit) -> AbstractAsyncContextManager[None]:
        """Holds an `encode` or `decode` stream of a member who cannot run the codec."""
        if visit.settings.room not in self.by_name:
            raise not_a_member()
        return self.by_name[visit.settings.room].coding(visit)

    async def carry(self, visit: Visit) -> None:
        """Carry a member's websocket. Returns after `done`."""
        link, settings = visit.link, visit.settings
        ready = await asyncio.to_thread(make_ready, self.model, settings)
        leases, lease = await self._admit(visit, ready)
        self.admission.forget(link)
        participant, packetizer = lease.participant, lease.participant.packetizer
        frames_before, dropped_before = participant.frames, packetizer.dropped_frames
        offer = None
        try:
            offer = self._connect(lease, ready)
            lag_seconds = self.config.lag_seconds
            with nullcontext() if settings.transport else Watchdog.for_listener(link, lag_seconds):
                await _run(link, participant)
        finally:
            visit.frames = participant.frames - frames_before
            self.metrics.frames.labels("call").inc(visit.frames)
            self.metrics.dropped_frames.inc(packetizer.dropped_frames - dropped_before)
            if lease in leases.held and lease.visit is visit:
                leases.give_up(lease)
                if not leases.held:
                    del self.by_name[settings.room]
            if offer:
                overlap = _OVERLAP_SECONDS if lease in leases.held else 0
                asyncio.get_running_loop().call_later(overlap, self.port.remove, offer.ssrc)
            self.admission.wait(link)
        link.send([event_message(Done(visit.frames, 0, 0, 0, packetizer.dropped_frames))])

    async def _admit(self, visit: Visit, ready: Ready) -> tuple[Leases, Lease]:
        """A member who resumes takes its lease over unnoticed."""
        settings = visit.settings
        nobody = Leases(Call(ready), self.admission)
        leases = self.by_name.get(settings.room, nobody)
        old = leases.opened_by(settings.resume)
        if old is None or old.visit.grant != visit.grant:
            old = leases.opened_by(settings.replaces) or await _dead_namesake(leases, visit)
        elif old.visit.settings.recording == settings.recording:  # or the others must be told
            visit.link.check()
            old.hand_to(visit)
            return leases, old
        visit.link.check()
        leases = self.by_name.get(settings.room, nobody)  # all may have left meanwhile
        lease = leases.take(visit, replacing=old if old in leases.held else None)
        self.by_name[settings.room] = leases
        return leases, lease

    def _connect(self, lease: Lease, ready: Ready) -> DatagramOffer | None:
        def receive(datagram: bytes, source: Source) -> None:
            if endpoint and not lease.visit.link.failure:
                try:
                    participant.on_datagram(endpoint, datagram, source)
                except ProtocolError as error:
                    lease.visit.link.fail(error)
                lease.visit.link.wake()

        visit, participant, offer = lease.visit, lease.participant, None
        transport = visit.settings.transport
        if transport in ("auto", "udp") and self.port.advertised:
            offer = DatagramOffer.with_new_keys(*self.port.advertised, self.port.add(receive))
        frame = (ready.max_codebooks, ready.code_bits, ready.frame_seconds)
        ready = replace(
            ready,
            member=participant.member.id,
            name=participant.member.name,
            listen_only=participant.member.listen_only,
            transport=transport,
            datagrams=offer,
            resume=lease.key,
            plans=None if transport else browser_plans(*frame),
        )
        visit.greet(ready)
        participant.connect(visit.link, ready, visit.settings.line)
        endpoint = participant.endpoint
        return offer


async def _dead_namesake(leases: Leases, visit: Visit) -> Lease | None:
    """A client that comes back with no key must not be told apart from its own dead link."""
    for lease in reversed(leases.held):
        old, name = lease.visit, visit.settings.name
        if name and (old.grant, old.settings.name) == (visit.grant, name):
            asked_at = time.monotonic()
            if await old.link.is_alive() or _heard_at(old.link, lease.participant) > asked_at:
                return None
            return lease if lease.visit is old else None
    return None


async def _run(link: Link, participant: Participant) -> None:
    """A talker whose timeline is full is not read, and so TCP holds it back."""
    clears = ClearQueue(link)

    def intercept(message: Message) -> bool:
        """Taken as it comes, so that a close just behind it does not discard it."""
        if clears.intercept(message):
            return True
        if link.inbox or clears.has_clear or participant.timeline.is_full(time.monotonic()):
            return False
        participant.receive(message)
        if participant.poll() < math.inf or participant.has_ended:
            link.wake()
        return True

    link.admit(intercept)
    while True:
        link.check()
        seconds = participant.poll()
        now = time.monotonic()
        if participant.has_ended:
            return
        # RTP cannot pile up, so such a member needs no pings, and may sit out an outage.
        lively_at = min(_heard_at(link, participant), link.blocked_since or now)
        if participant.endpoint and now - lively_at > GONE_SECONDS:
            raise ProtocolError("slow_reader", f"no sign of life for {GONE_SECONDS:g} s")
        if clears.take_clear():
            participant.on_clear()
        elif not link.inbox or link.blocked_since or participant.timeline.is_full(now):
            await link.wait(seconds)
        elif arrival := clears.take():
            participant.receive(arrival.message)


def _heard_at(link: Link, participant: Participant) -> float:
    endpoint = participant.endpoint
    return max(link.heard_at, endpoint.udp.heard_at) if endpoint else link.heard_at
