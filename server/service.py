"""All that a server does for a client, whichever transport brought it."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..codec import Model
from ..codec.system.cores import usable_cores
from ..codec.wire import CALL_PATH, CLOSE_CODES, ProtocolError, check_room
from ..codec.wire.json_codes import JsonCodes, as_json
from .access.admission import Admission
from .access.gate import Gate
from .access.tickets import Grant
from .config import ServerConfig
from .groups.call_host import CallHost
from .groups.room_host import RoomHost
from .groups.rooms import Room
from .metrics import Metrics
from .streams.handshake import Destination, Visit, read_start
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
        self.rooms = RoomHost(model, config, self.admission)
        self.calls = CallHost(model, config, self.admission, self._datagrams, self.metrics)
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
        self.scheduler = Scheduler(
            workers, self.model.backend.batch_streams, self.model.frame_seconds
        )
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
        host = self.calls if destination.route == CALL_PATH else self.rooms
        try:
            return check_room(destination.name or "") in host.by_name
        except ProtocolError:
            return False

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
        visit = None
        self._links[link] = asyncio.Event()
        try:
            visit = await self._read_start(link, destination)
            await self._carry(visit, destination)
            failure = None
        except (ProtocolError, Disconnected) as error:
            failure = error.with_traceback(None)  # a traceback would keep the caches alive
        except Exception:
            log.exception("a session failed")
            failure = ProtocolError("internal", "the server failed on this stream")
        finally:
            self._links.pop(link).set()
            link.fail(Disconnected())

        self._record(
            link, visit if visit and visit.is_greeted else None, failure, time.monotonic() - began
        )
        if isinstance(failure, ProtocolError):
            link.send([failure.to_text()])
            await link.close(CLOSE_CODES[failure.code], failure.code, _CLOSE_SECONDS)
        else:
            await link.close(1000, "", _CLOSE_SECONDS if failure else self.config.idle_seconds)

    async def _read_start(self, link: Link, destination: Destination) -> Visit:
        def authorize(start: Mapping[str, Any]) -> Grant:
            is_call = destination.route == CALL_PATH
            known = self.calls.grant_of_member(destination.name or "", start) if is_call else None
            return known or self.gate.authorize(start.get("token"))

        try:
            async with asyncio.timeout(self.config.start_seconds):
                first = await link.receive()
        except TimeoutError:
            raise ProtocolError("timeout", f"no start in {self.config.start_seconds:g} s") from None
        settings, grant = read_start(first, destination, self.model, authorize)
        if not (settings.entropy or settings.transport):
            link.incoming = JsonCodes(self.model.codebooks, self.model.codebook_size).from_client
        if settings.json:
            link.outgoing = as_json
        keepalive_seconds = self.config.idle_seconds / 4
        if settings.mode == "publish":
            keepalive_seconds = min(keepalive_seconds, _PUBLISHER_KEEPALIVE_SECONDS)
        return Visit(link, settings, grant, keepalive_seconds)

    async def _carry(self, visit: Visit, destination: Destination) -> None:
        self.check_accepting()
        match visit.settings.mode:
            case "call":
                await self.calls.carry(visit)
            case "listen":
                await self.rooms.carry_listener(visit)
            case "publish":
                async with self.rooms.publishing(visit) as room:
                    await self._carry_stream(visit, room)
            case _ if destination.route == CALL_PATH:
                async with self.calls.coding(visit):
                    await self._carry_stream(visit)
            case _:
                with self.admission.stream(visit.link, visit.grant, visit.settings):
                    await self._carry_stream(visit)

    async def _carry_stream(self, visit: Visit, room: Room | None = None) -> None:
        link = visit.link
        seconds = self.config.idle_seconds
        # Off the loop: clearing caches or building a filter takes as long as a frame.
        session = await asyncio.to_thread(Session, self.model, visit.settings)
        visit.greet(session.ready)
        try:
            with Watchdog(link, seconds, f"the client read nothing for {seconds:g} s"):
                await Stream(
                    link, session, room, self.scheduler, self.metrics, self._overload
                ).run()
        finally:
            visit.frames = session.frames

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

    def _record(
        self, link: Link, visit: Visit | None, failure: Exception | None, seconds: float
    ) -> None:
        """With no `visit`, it was refused."""
        outcome = "disconnected" if failure else "done"
        cause = ""
        if isinstance(failure, ProtocolError):
            outcome = failure.code
            cause = f" error={str(failure)!a}"
        (self.metrics.sessions if visit else self.metrics.refusals).labels(outcome).inc()
        peer = f"{link.host}:{link.port}"
        log.info("peer=%s outcome=%s seconds=%.1f%s%s", peer, outcome, seconds, visit or "", cause)

    def _watch_metrics(self) -> None:
        metrics = self.metrics
        admission = self.admission
        metrics.streams.set_function(lambda: admission.placed["stream"])
        metrics.listeners.set_function(lambda: admission.placed["listener"])
        metrics.members.set_function(lambda: admission.placed["member"])
        metrics.max_streams.set_function(lambda: admission.capacity.streams)
        metrics.load.set_function(lambda: admission.load)
        metrics.rooms.set_function(lambda: len(self.rooms.by_name))
        metrics.calls.set_function(lambda: len(self.calls.by_name))
        metrics.overloaded.set_function(lambda: self._overload.is_overloaded)
