"""A server's calls: it admits each member, and drives its `Participant` from the sockets."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ...codec import Model
from ...codec.wire import Done, Message, ProtocolError, Ready, check_room, event_message
from ...codec.wire.line.offer import DatagramOffer
from ...codec.wire.line.plan import browser_plans
from ..access.admission import Admission
from ..access.leases import Lease, Leases, not_a_member
from ..access.tickets import Grant
from ..config import ServerConfig
from ..metrics import Metrics
from ..streams.clear_queue import ClearQueue
from ..streams.handshake import Visit, make_ready
from ..transport.datagrams import DatagramPort
from ..transport.link import Disconnected, Link
from ..transport.udp import Source
from ..transport.watchdog import Watchdog
from .calls import Call
from .participant import Participant

GONE_SECONDS = 25
_OVERLAP_SECONDS = 12  # a member who resumes may talk by its old keys until the new ones work


@dataclass
class _OpenCall:
    call: Call
    leases: Leases
    participants: dict[Lease, Participant] = field(default_factory=dict)


class CallHost:
    def __init__(
        self,
        model: Model,
        config: ServerConfig,
        admission: Admission,
        port: DatagramPort,
        metrics: Metrics,
    ) -> None:
        self.by_name: dict[str | None, _OpenCall] = {}
        """Those that someone is in."""
        self._model = model
        self._config = config
        self._admission = admission
        self._port = port
        self._metrics = metrics

    def grant_of_member(self, name: str, start: Mapping[str, Any]) -> Grant | None:
        """A member outlives its ticket. So that still opens its streams, and lets it resume."""
        with suppress(ProtocolError):
            for lease in self._participants(check_room(name)):
                is_member = start.get("mode") != "call" or lease.opens_with(start.get("resume"))
                if is_member and lease.was_taken_with(start.get("token")):
                    return lease.visit.grant
        return None

    def coding(self, visit: Visit) -> AbstractAsyncContextManager[None]:
        """Holds an `encode` or `decode` stream of a member who cannot run the codec."""
        if visit.settings.room not in self.by_name:
            raise not_a_member()
        return self.by_name[visit.settings.room].leases.coding(visit)

    async def carry(self, visit: Visit) -> None:
        """Carry a member's websocket. Returns after `done`."""
        link, settings = visit.link, visit.settings
        ready = await asyncio.to_thread(make_ready, self._model, settings)
        hosted, lease = await self._admit(visit, ready)
        self._admission.forget(link)
        participant = hosted.participants[lease]
        frames_before = participant.frames
        datagrams = ExitStack()
        try:
            self._connect(participant, lease, ready, datagrams)
            lag_seconds = self._config.lag_seconds
            with nullcontext() if settings.transport else Watchdog.for_listener(link, lag_seconds):
                await _run(link, participant)
            dropped = participant.packetizer.dropped_frames
            link.send([event_message(Done(participant.frames - frames_before, 0, 0, 0, dropped))])
        finally:
            visit.frames = participant.frames - frames_before
            self._metrics.frames.labels("call").inc(visit.frames)
            if lease in hosted.participants and lease.visit is visit:
                self._remove(hosted, lease)
            if lease in hosted.participants:
                asyncio.get_running_loop().call_later(_OVERLAP_SECONDS, datagrams.close)
            else:
                datagrams.close()
            self._admission.wait(link)

    def _participants(self, name: str | None) -> dict[Lease, Participant]:
        return self.by_name[name].participants if name in self.by_name else {}

    def _opened_by(self, visit: Visit, key: str | None) -> Lease | None:
        leases = self._participants(visit.settings.room)
        return next((lease for lease in leases if lease.opens_with(key)), None)

    async def _dead_namesake(self, visit: Visit) -> Lease | None:
        """A client that comes back with no key must not be told apart from its own dead link."""
        name = visit.settings.name
        for lease, participant in reversed([*self._participants(visit.settings.room).items()]):
            old = lease.visit
            if name and (old.grant, old.settings.name) == (visit.grant, name):
                asked_at = time.monotonic()
                is_alive = await old.link.is_alive() or _heard_at(old.link, participant) > asked_at
                return None if is_alive or lease.visit is not old else lease
        return None

    async def _admit(self, visit: Visit, ready: Ready) -> tuple[_OpenCall, Lease]:
        """A member who resumes takes its lease over unnoticed. A refusal changes nothing."""
        settings = visit.settings
        lease = old = self._opened_by(visit, settings.resume)
        if old is None or old.visit.grant != visit.grant:
            lease = None
            old = self._opened_by(visit, settings.replaces) or await self._dead_namesake(visit)
        elif old.visit.settings.recording != settings.recording:
            lease = None  # it joins anew, so that the others are told
        visit.link.check()
        hosted = self.by_name.get(settings.room) or _OpenCall(Call(ready), Leases(self._admission))
        old = old if old in hosted.participants else None
        lease = lease or hosted.leases.take(visit, replacing=old)
        if old:
            old.visit.link.fail(Disconnected())
        if lease is not old:
            if old:
                self._remove(hosted, old)
            hosted.participants[lease] = hosted.call.join(
                settings.name, visit.grant, settings.recording
            )
        lease.hand_to(visit)
        self.by_name[settings.room] = hosted
        return hosted, lease

    def _remove(self, hosted: _OpenCall, lease: Lease) -> None:
        participant = hosted.participants.pop(lease)
        hosted.call.leave(participant)
        hosted.leases.give_up(lease)
        self._metrics.dropped_frames.inc(participant.packetizer.dropped_frames)
        if not hosted.participants:
            del self.by_name[lease.visit.settings.room]

    def _connect(
        self, participant: Participant, lease: Lease, ready: Ready, datagrams: ExitStack
    ) -> None:
        def receive(datagram: bytes, source: Source) -> None:
            if endpoint and not lease.visit.link.failure:
                try:
                    participant.on_datagram(endpoint, datagram, source)
                except ProtocolError as error:
                    lease.visit.link.fail(error)
                lease.visit.link.wake()

        transport = lease.visit.settings.transport
        offer = None
        if transport in ("auto", "udp") and self._port.advertised:
            ssrc = datagrams.enter_context(self._port.receiving(receive))
            offer = DatagramOffer.with_new_keys(*self._port.advertised, ssrc)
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
        lease.visit.greet(ready)
        participant.connect(lease.visit.link, ready, lease.visit.settings.line)
        endpoint = participant.endpoint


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
    return max(link.heard_at, endpoint.datagram_heard_at) if endpoint else link.heard_at
