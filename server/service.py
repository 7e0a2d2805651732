"""All that a server does for a client, whichever transport brought it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from ..codec import Model
from ..codec.system.cores import usable_cores
from ..codec.wire import CALL_PATH, CLOSE_CODES, ProtocolError, Ready, StreamConfig, check_room
from .access.admission import Admission
from .access.gate import Gate
from .access.seats import Seats, not_a_member
from .access.tickets import Grant
from .config import ServerConfig
from .groups.caller import Caller
from .groups.calls import Call
from .groups.listener import ListenerSession
from .groups.rooms import Listener, PcmFeed, Room
from .metrics import Metrics
from .streams.handshake import Destination, make_ready, read_start, ready_message
from .streams.overload import OverloadMonitor
from .streams.scheduler import Scheduler
from .streams.session import Session
from .streams.stream import Stream
from .streams.warmup import Capacity, measure_capacity, warm_up
from .transport.datagrams import DatagramPort
from .transport.link import Disconnected, Link
from .transport.watchdog import Watchdog

log = logging.getLogger("tonewire.server")

_CLOSE_SECONDS = 5
_LAST_WORDS_SECONDS = 1  # at shutdown, for clients to read why
_PUBLISHER_KEEPALIVE_SECONDS = 1  # within the time that `Link.is_alive` allows

_Place = TypeVar("_Place", Room, Call)


@dataclass
class _Visit:
    """What the log says of a connection. One with no `settings` was refused."""

    settings: StreamConfig | None = None
    frames: int = 0

    def __str__(self) -> str:
        if (settings := self.settings) is None:
            return ""
        where = "" if settings.room is None else f" room={settings.room!a}"
        audio = f"{settings.sample_rate}x{settings.channels}"
        return f" mode={settings.mode}{where} audio={audio} frames={self.frames}"


class Service:
    """Between `start` and `stop`, pass each websocket to `serve`."""

    def __init__(self, model: Model, config: ServerConfig) -> None:
        self.model = model
        self.config = config
        self._overload = OverloadMonitor(config.lag_seconds)
        self.gate = Gate(config)
        self.admission = Admission(config, self._overload)
        self.metrics = Metrics()
        self.is_accepting = False
        self._is_stopping = False
        self._datagrams = DatagramPort(
            self.gate.admits_datagram, lambda outcome: self.metrics.datagrams.labels(outcome).inc()
        )
        self._rooms: dict[str, Room] = {}
        self._calls: dict[str, Call] = {}
        self._links: dict[Link, asyncio.Event] = {}  # each event is set as its session ends
        self._watch_metrics()

    async def start(self, tcp_port: int | None = None) -> None:
        """`tcp_port` is the stand-alone server's, and the default for UDP."""
        workers = self.config.workers or usable_cores()
        await asyncio.to_thread(warm_up, self.model)
        if self.config.max_streams:
            self.admission.capacity = Capacity(self.config.max_streams)
        else:
            self.admission.capacity = await asyncio.to_thread(measure_capacity, self.model, workers)
        self.scheduler = Scheduler(workers, self.model.backend.batch_streams)
        try:
            await self._datagrams.open(self.config, tcp_port)
        except BaseException:
            self.scheduler.close()
            raise
        self.is_accepting = True

    async def stop(self) -> None:
        """Let open streams and calls go on for the time to drain, and then end them."""
        self.is_accepting = False
        self._is_stopping = True
        try:
            if not self.admission.nobody_talking.is_set():
                talking = self.admission.placed.total() - self.admission.placed["listener"]
                log.info("draining %d streams for up to %g s", talking, self.config.drain_seconds)
                with suppress(TimeoutError):
                    waiting = self.admission.nobody_talking.wait()
                    await asyncio.wait_for(waiting, self.config.drain_seconds)
        finally:
            await self._end_all()
            self._datagrams.close()
            self.scheduler.close()

    def check_accepting(self) -> None:
        """The page reads these two answers of `/healthz`, and waits only after the second."""
        if self._is_stopping:
            raise ProtocolError("shutting_down", "the server is shutting down")
        if not self.is_accepting:
            raise ProtocolError("busy", "the server is starting; try again later")

    def holds(self, destination: Destination) -> bool:
        """Whether someone is in that room or call."""
        places = self._calls if destination.route == CALL_PATH else self._rooms
        try:
            return check_room(destination.name or "") in places
        except ProtocolError:
            return False

    def room(self, settings: StreamConfig) -> AbstractContextManager[Room]:
        """The room that `settings` names. Join it at once: it lasts only while someone is in it."""
        return _entering(self._rooms, settings, Room)

    async def serve(self, link: Link, destination: Destination) -> None:
        """Carry a websocket from its first message to its close."""
        self.admission.wait(link)
        try:
            await self._serve(link, destination)
        finally:
            self.admission.forget(link)
            link.abort()

    async def _serve(self, link: Link, destination: Destination) -> None:
        began = time.monotonic()
        visit = _Visit()
        self._links[link] = asyncio.Event()
        try:
            await self._carry(link, destination, visit)
            failure = None
        except (ProtocolError, Disconnected) as error:
            failure = error.with_traceback(None)  # a traceback would keep the caches alive
        except Exception:
            log.exception("a session failed")
            failure = ProtocolError("internal", "the server failed on this stream")
        finally:
            self._links.pop(link).set()
            link.fail(Disconnected())

        self._record(link, visit, failure, time.monotonic() - began)
        if isinstance(failure, ProtocolError):
            link.send([failure.to_text()])
            await link.close(CLOSE_CODES[failure.code], failure.code, _CLOSE_SECONDS)
        else:
            await link.close(1000, "", _CLOSE_SECONDS if failure else self.config.idle_seconds)

    async def _carry(self, link: Link, destination: Destination, visit: _Visit) -> None:
        settings, grant = await self._read_start(link, destination)
        name = settings.room or ""
        if settings.mode == "publish" and name in self._rooms:
            await self._displace_dead_publisher(self._rooms[name])
        self.check_accepting()
        if settings.mode == "listen":
            await self._carry_listener(link, settings, grant, visit)
        elif settings.mode == "call":
            await self._carry_caller(link, settings, grant, visit)
        elif destination.route != CALL_PATH:
            with self.admission.stream(link, grant, settings):
                await self._carry_stream(link, settings, visit)
        elif name in self._calls:
            async with self._calls[name].seats.coding(link, grant, settings):
                await self._carry_stream(link, settings, visit)
        else:
            raise not_a_member()

    async def _read_start(self, link: Link, destination: Destination) -> tuple[StreamConfig, Grant]:
        try:
            async with asyncio.timeout(self.config.start_seconds):
                first = await link.receive()
        except TimeoutError:
            raise ProtocolError("timeout", f"no start in {self.config.start_seconds:g} s") from None
        return read_start(first, destination, self.model, self.gate)

    async def _displace_dead_publisher(self, room: Room) -> None:
        """A link that dies in silence must not keep its owner out of the room."""
        publisher = room.publisher
        if publisher is None:
            return
        ended = self._links[publisher]
        if not await publisher.is_alive():
            cause = "this link fell silent, and another publisher has taken the room"
            publisher.fail(ProtocolError("room_taken", cause))
            await ended.wait()

    async def _carry_stream(self, link: Link, settings: StreamConfig, visit: _Visit) -> None:
        seconds = self.config.idle_seconds
        with ExitStack() as stack:
            room = None
            if settings.mode == "publish":
                room = stack.enter_context(self.room(settings))
                stack.enter_context(room.publishing(link))
            # Off the loop: clearing caches or building a filter takes as long as a frame.
            session = await asyncio.to_thread(Session, self.model, settings)
            self._greet(link, session.ready, settings, visit)
            try:
                with Watchdog(link, seconds, f"the client read nothing for {seconds:g} s"):
                    parts = (self.scheduler, self.metrics, self._overload)
                    await Stream(link, session, room, *parts).run()
            finally:
                visit.frames = session.frames

    async def _carry_listener(
        self, link: Link, settings: StreamConfig, grant: Grant, visit: _Visit
    ) -> None:
        with self.admission.seat(link, grant, talks=False):
            ready = await asyncio.to_thread(make_ready, self.model, settings)
            feed = await asyncio.to_thread(PcmFeed, ready) if settings.media == "pcm" else None
            listener = Listener(link, feed, settings.speech_end)
            with self.room(settings) as room, room.listening(listener):
                self._greet(link, replace(ready, listen_only=grant.listen), settings, visit)
                link.send([room.publisher_message()])
                try:
                    with self._lag_watchdog(link):
                        await ListenerSession(listener).run()
                finally:
                    visit.frames = listener.frames

    async def _carry_caller(
        self, link: Link, settings: StreamConfig, grant: Grant, visit: _Visit
    ) -> None:
        ready = await asyncio.to_thread(make_ready, self.model, settings)
        with ExitStack() as stack:
            new_call = partial(Call, Seats(self.admission), ready)
            caller = Caller(
                link, stack.enter_context(_entering(self._calls, settings, new_call)), ready
            )
            stack.enter_context(caller.joining(settings, grant, self._datagrams))
            self._greet(link, caller.ready, settings, visit)
            try:
                with nullcontext() if settings.transport else self._lag_watchdog(link):
                    await caller.run()
            finally:
                visit.frames = caller.frames
                self.metrics.frames.labels("call").inc(caller.frames)

    def _greet(self, link: Link, ready: Ready, settings: StreamConfig, visit: _Visit) -> None:
        seconds = self.config.idle_seconds / 4
        if settings.mode == "publish":
            seconds = min(seconds, _PUBLISHER_KEEPALIVE_SECONDS)
        link.send([ready_message(replace(ready, keepalive_seconds=seconds), settings)])
        visit.settings = settings

    def _lag_watchdog(self, link: Link) -> Watchdog:
        seconds = self.config.lag_seconds
        return Watchdog(link, seconds, f"the listener fell {seconds:g} s behind")

    async def _end_all(self) -> None:
        sessions = dict(self._links)
        for link in sessions:
            link.fail(ProtocolError("shutting_down", "the server is shutting down"))
        for ended in sessions.values():
            await ended.wait()
        deadline = time.monotonic() + _LAST_WORDS_SECONDS
        while sessions.keys() & self.admission.waiting and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        for peer in list(self.admission.waiting):
            peer.abort()

    def _record(self, link: Link, visit: _Visit, failure: Exception | None, seconds: float) -> None:
        outcome = "disconnected" if failure else "done"
        cause = ""
        if isinstance(failure, ProtocolError):
            outcome = failure.code
            cause = f" error={str(failure)!a}"
        (self.metrics.sessions if visit.settings else self.metrics.refusals).labels(outcome).inc()
        peer = f"{link.host}:{link.port}"
        log.info("peer=%s outcome=%s seconds=%.1f%s%s", peer, outcome, seconds, visit, cause)

    def _watch_metrics(self) -> None:
        metrics = self.metrics
        admission = self.admission
        metrics.streams.set_function(lambda: admission.placed["stream"])
        metrics.listeners.set_function(lambda: admission.placed["listener"])
        metrics.members.set_function(lambda: admission.placed["member"])
        metrics.max_streams.set_function(lambda: admission.capacity.streams)
        metrics.load.set_function(lambda: admission.load)
        metrics.rooms.set_function(lambda: len(self._rooms))
        metrics.calls.set_function(lambda: len(self._calls))
        metrics.overloaded.set_function(lambda: self._overload.is_overloaded)


@contextmanager
def _entering(
    places: dict[str, _Place], settings: StreamConfig, make: Callable[[], _Place]
) -> Iterator[_Place]:
    """A room or call exists while someone is in it, so join it before anything else can run."""
    name = settings.room or ""
    place = places.setdefault(name, make())
    try:
        yield place
    finally:
        if place.is_empty and places.get(name) is place:
            del places[name]
