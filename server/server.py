"""The websocket server: who gets in, and how it starts and stops."""

import asyncio
import logging
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Self, cast

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from ..codec import FileError, Model, TonewireError
from .config import ServerConfig
from .connection import CLOSE_SECONDS, Socket, Stream
from .metrics import Metrics
from .protocol import MAX_MESSAGE_BYTES, STREAM_PATH, ProtocolError, Settings
from .routes import origin_allowed, respond, static_file
from .scheduler import Scheduler
from .session import Session, read_start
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
        self._streams = self._waiting = 0
        self._idle = asyncio.Event()
        self._cutoffs: set[asyncio.Timeout] = set()

    @property
    def url(self) -> str:
        """Where clients connect."""
        host = f"[{self.config.host}]" if ":" in self.config.host else self.config.host
        port = next(iter(self._listener.sockets)).getsockname()[1]
        return f"{'wss' if self.config.tls_cert else 'ws'}://{host}:{port}{STREAM_PATH}"

    async def __aenter__(self) -> Self:
        config = self.config
        try:
            self._listener = await serve(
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
            self._listener.close()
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
            self._listener.close(close_connections=False)
            await self._listener.wait_closed()
            self._scheduler.close()

    def _route(self, _: ServerConnection, request: Request) -> Response | None:
        path = request.path.partition("?")[0]
        if path == "/healthz":
            if self._accepting:
                return respond(HTTPStatus.OK, b"ok\n")
            return respond(HTTPStatus.SERVICE_UNAVAILABLE, b"starting or stopping\n")
        if path == "/metrics":
            return respond(
                HTTPStatus.OK, generate_latest(self._metrics.registry), CONTENT_TYPE_LATEST
            )
        if path != STREAM_PATH:
            return static_file(path)
        if not origin_allowed(request, self.config):
            self._metrics.refusals.labels("origin").inc()
            log.info("refused the origin %a", " ".join(request.headers.get_all("Origin"))[:100])
            return respond(HTTPStatus.FORBIDDEN, b"This origin is not allowed; see --origin.\n")
        return None

    async def _handle(self, connection: ServerConnection) -> None:
        socket, began = cast(Socket, connection), time.monotonic()
        peer = (socket.remote_address or "??")[:2]
        session = error = None
        outcome = "done"
        try:
            async with asyncio.timeout(None) as cutoff:
                self._cutoffs.add(cutoff)
                try:
                    settings = await self._admit(socket)
                    with self._slot():
                        # Off the loop: clearing Nano's caches takes as long as a frame.
                        session = await asyncio.to_thread(Session, self.model, settings)
                        await self._carry(socket, session)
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
        (self._metrics.sessions if session else self._metrics.refusals).labels(outcome).inc()
        log.info(
            "peer=%s:%s outcome=%s seconds=%.1f%s%s",
            *(*peer, outcome, time.monotonic() - began),
            _summary(session) if session else "",
            f" error={str(error)!a}" if error else "",
        )
        del session  # closing may take seconds, and the slot is free already
        await socket.finish(error)

    async def _admit(self, socket: Socket) -> Settings:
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
        settings = read_start(first, self.model, self.config.token)
        if not self._accepting:
            raise ProtocolError("busy", "the server is starting or stopping; try again later")
        if self._streams >= self.max_streams:
            raise ProtocolError(
                "busy", f"all {self.max_streams} streams are in use; try again later"
            )
        return settings

    async def _carry(self, socket: Socket, session: Session) -> None:
        times = {
            "frame_seconds": self.model.frame_seconds,
            "idle_seconds": self.config.idle_seconds,
        }
        await Stream(socket, session, self._scheduler, self._metrics, **times).run()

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


def _summary(session: Session) -> str:
    s = session.settings
    return f" mode={s.mode} audio={s.sample_rate}x{s.channels} frames={session.frames}"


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
