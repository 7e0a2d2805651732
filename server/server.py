"""The websocket server: who gets in, and how it starts and stops."""

import asyncio
import logging
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from typing import Self, cast

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from ..codec import FileError, Model, TonewireError
from ..codec.wire import MAX_MESSAGE_BYTES, STREAM_PATH, ProtocolError, Settings
from .config import ServerConfig
from .connection import CLOSE_SECONDS, Socket, Stream
from .handshake import read_start, ready_message
from .listening import Outlet
from .metrics import Metrics
from .rooms import Rooms
from .routes import origin_allowed, respond, room_in, static_file
from .scheduler import Scheduler
from .session import Session
from .warmup import default_workers, warm_up

log = logging.getLogger("tonewire.server")
# websockets logs every health check, and at debug level every message, tokens included.
_socket_log = logging.Logger("tonewire.server.sockets", logging.CRITICAL)

_MAX_WAITING = 256  # connections that have not sent `start` yet


class Server:
    """`async with Server(model, config) as server:` listens, warm, until the block ends.

    Leaving the block drains. Load the model with `threads=1`: the workers are the parallelism.
    """

    def __init__(self, model: Model, config: ServerConfig | None = None) -> None:
        self.model, self.config = model, config or ServerConfig()
        self.max_streams = 0
        self._metrics = Metrics()
        self._accepting = False
        self._streams = self._waiting = self._listeners = 0
        self._rooms = Rooms(model)
        self._metrics.rooms.set_function(lambda: len(self._rooms))
        self._metrics.listeners.set_function(lambda: self._listeners)
        self._idle = asyncio.Event()
        self._cutoffs: set[asyncio.Timeout] = set()

    @property
    def url(self) -> str:
        """Where clients connect."""
        host = f"[{self.config.host}]" if ":" in self.config.host else self.config.host
        port = next(iter(self._sockets.sockets)).getsockname()[1]
        return f"{'wss' if self.config.tls_cert else 'ws'}://{host}:{port}{STREAM_PATH}"

    async def __aenter__(self) -> Self:
        config = self.config
        try:
            self._sockets = await serve(
                self._handle,
                config.host,
                config.port,
                ssl=_tls_context(config),
                create_connection=Socket,
                process_request=self._route,
                compression=None,
                ping_interval=None,  # `Stream` pings by itself
                open_timeout=config.start_seconds,
                close_timeout=CLOSE_SECONDS,
                max_size=MAX_MESSAGE_BYTES,
                max_queue=8,
                logger=_socket_log,
            )
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise TonewireError(f"cannot listen on {config.host}:{config.port}: {cause}") from error
        workers = config.workers or default_workers(self.model)
        try:
            capacity = await asyncio.to_thread(warm_up, self.model, workers)
        except BaseException:
            self._sockets.close()
            raise
        self.max_streams = config.max_streams or capacity
        self._metrics.max_streams.set(self.max_streams)
        self._scheduler = Scheduler(workers, self.model.backend.batch_streams)
        self._accepting = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._accepting = False
        try:
            if self._streams:
                log.info(
                    "draining %d streams for up to %g s", self._streams, self.config.drain_seconds
                )
                await asyncio.wait_for(self._idle.wait(), self.config.drain_seconds)
        except TimeoutError:
            pass
        finally:
            for cutoff in self._cutoffs:
                cutoff.reschedule(0)
            self._sockets.close(close_connections=False)
            await self._sockets.wait_closed()
            self._scheduler.close()

    def _route(self, _: ServerConnection, request: Request) -> Response | None:
        path = request.path.partition("?")[0]
        is_stream = path == STREAM_PATH or room_in(path) is not None
        if (is_stream or path == "/healthz") and not self._accepting:
            # Refused before the upgrade, so that a proxy can try another replica.
            return respond(HTTPStatus.SERVICE_UNAVAILABLE, b"starting or stopping\n")
        if path == "/healthz":
            return respond(HTTPStatus.OK, b"ok\n")
        if path == "/metrics":
            return respond(
                HTTPStatus.OK, generate_latest(self._metrics.registry), CONTENT_TYPE_LATEST
            )
        if not is_stream:
            return static_file(path)
        if not origin_allowed(request, self.config):
            self._metrics.refusals.labels("origin").inc()
            log.info("refused the origin %a", " ".join(request.headers.get_all("Origin"))[:100])
            return respond(HTTPStatus.FORBIDDEN, b"This origin is not allowed; see --origin.\n")
        return None

    async def _handle(self, connection: ServerConnection) -> None:
        socket, began = cast(Socket, connection), time.monotonic()
        peer = (socket.remote_address or "??")[:2]
        room = room_in(socket.request.path if socket.request else "")
        error, outcome, summary = None, "done", list[str]()
        try:
            async with asyncio.timeout(None) as cutoff:
                self._cutoffs.add(cutoff)
                try:
                    settings = await self._admit(socket, room)
                    if room is not None and settings.mode == "listen":
                        await self._carry_listener(socket, settings, room, summary)
                    else:
                        await self._carry_stream(socket, settings, room, summary)
                finally:
                    self._cutoffs.discard(cutoff)
        except ProtocolError as refusal:
            error = refusal.with_traceback(None)  # a traceback would keep the caches alive
        except TimeoutError:
            error = ProtocolError("shutting_down", "the server is shutting down")
        except ConnectionClosed:
            outcome = socket.fault or "disconnected"
        except Exception:
            log.exception("a session failed")
            error = ProtocolError("internal", "the server failed on this stream")

        outcome = error.code if error else outcome
        (self._metrics.sessions if summary else self._metrics.refusals).labels(outcome).inc()
        log.info(
            "peer=%s:%s outcome=%s seconds=%.1f%s%s",
            *(*peer, outcome, time.monotonic() - began, "".join(summary)),
            f" error={str(error)!a}" if error else "",
        )
        await socket.finish(error)

    async def _admit(self, socket: Socket, room: str | None) -> Settings:
        if self._waiting >= _MAX_WAITING:
            raise ProtocolError("busy", "too many connections are waiting; try again later")
        self._waiting += 1
        try:
            async with asyncio.timeout(self.config.start_seconds):
                first = await socket.recv()
        except TimeoutError:
            raise ProtocolError("timeout", f"no start in {self.config.start_seconds:g} s") from None
        finally:
            self._waiting -= 1
        settings = read_start(first, room, self.model, self.config.token)
        if not self._accepting:
            raise ProtocolError("busy", "the server is starting or stopping; try again later")
        return settings

    async def _carry_stream(
        self, socket: Socket, settings: Settings, name: str | None, summary: list[str]
    ) -> None:
        if self._streams >= self.max_streams:
            raise ProtocolError(
                "busy", f"all {self.max_streams} streams are in use; try again later"
            )
        with self._slot(), ExitStack() as stack:
            room = None if name is None else stack.enter_context(self._rooms.visit(name))
            if room:
                stack.enter_context(room.publishing())
            # Off the loop: clearing Nano's caches takes as long as a frame.
            session = await asyncio.to_thread(Session, self.model, settings)
            times = {
                "frame_seconds": self.model.frame_seconds,
                "idle_seconds": self.config.idle_seconds,
            }
            try:
                await Stream(socket, session, self._scheduler, self._metrics, room, **times).run()
            finally:
                summary.append(_summary(settings, name, session.frames))

    async def _carry_listener(
        self, socket: Socket, settings: Settings, name: str, summary: list[str]
    ) -> None:
        if self._listeners >= (most := self.config.max_listeners):
            raise ProtocolError("busy", f"there are {most} listeners already; try again later")
        outlet = Outlet(socket, settings, self.model.frame_seconds, self.config.lag_seconds)
        with self._rooms.visit(name) as room, room.listening(outlet.listener):
            self._listeners += 1
            try:
                await outlet.run(ready_message(self.model, settings))
            finally:
                self._listeners -= 1
                summary.append(_summary(settings, name, outlet.listener.frames))

    @contextmanager
    def _slot(self) -> Iterator[None]:
        self._count_streams(+1)
        try:
            yield
        finally:
            self._count_streams(-1)

    def _count_streams(self, change: int) -> None:
        self._streams += change
        self._metrics.streams.set(self._streams)
        (self._idle.clear if self._streams else self._idle.set)()


def _summary(s: Settings, room: str | None, frames: int) -> str:
    where = "" if room is None else f" room={room!a}"
    return f" mode={s.mode}{where} audio={s.sample_rate}x{s.channels} frames={frames}"


def _tls_context(config: ServerConfig) -> ssl.SSLContext | None:
    if config.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(config.tls_cert, config.tls_key)
    except OSError as error:
        files = " and ".join(str(path) for path in (config.tls_cert, config.tls_key) if path)
        raise FileError(f"{files}: not a usable certificate and key ({error.strerror})") from error
    return context
