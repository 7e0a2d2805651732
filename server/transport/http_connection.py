"""The stand-alone server's TCP connections: uvicorn's HTTP, held to our limits."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import h11
import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from ..config import ServerConfig
from .link import PEER_KEY
from .socket_link import SocketLink

MAX_HEADER_BYTES = 1 << 18  # the most that Chromium sends, cookies and all
_LAST_BYTES_SECONDS = 1

# uvicorn warns of each malformed request, so anyone could fill the log.
_ERRORS_ONLY = logging.getLogger("tonewire.server.http")


class WebServer:
    """What all the connections of one server share."""

    def __init__(self, app: ASGIApp, config: ServerConfig) -> None:
        _ERRORS_ONLY.setLevel(logging.ERROR)
        self.app = app
        self.config = config
        self.state = ServerState()
        self.uvicorn = uvicorn.Config(
            app,
            http=HttpConnection,
            ws=SocketLink,
            interface="asgi3",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        )
        self.uvicorn.load()

    def run(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.state.tasks.add(task)
        task.add_done_callback(self.state.tasks.discard)
        return task

    async def close(self) -> None:
        """Drop every connection, and wait for the tasks that served them."""
        for connection in list(self.state.connections):
            connection.transport.abort()
        for task in self.state.tasks:
            task.cancel()
        await asyncio.gather(*self.state.tasks, return_exceptions=True)


class HttpConnection(H11Protocol):
    """Drops a client that takes too long to ask, or stops reading the answer.

    Args:
        on_end: Is called when the connection is lost, or has become a websocket.
    """

    def __init__(
        self, server: WebServer, host: str, on_end: Callable[["HttpConnection"], None]
    ) -> None:
        super().__init__(server.uvicorn, server.state, {PEER_KEY: self})
        self.host = host
        self.app = self._answer
        self.logger = _ERRORS_ONLY
        self.access_log = False
        self._server = server
        self._on_end = on_end
        self._timer: asyncio.TimerHandle | None = None

    def open(self, connection: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Take over a socket that has just been accepted."""
        self._opening = self._server.run(self._shake_hands(connection, tls))
        self._abort_after(self._server.config.start_seconds)

    def abort(self) -> None:
        self._on_end(self)
        if self.transport:
            self.transport.abort()
        else:
            self._opening.cancel()

    async def _shake_hands(self, connection: socket.socket, tls: ssl.SSLContext | None) -> None:
        try:
            with suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await self.loop.connect_accepted_socket(lambda: self, connection, ssl=tls)
        finally:
            if not self.transport:
                self._end()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._abort_after(None)
        cycle = self.cycle  # which a pipelined request replaces
        try:
            await self._server.app(scope, receive, send)
            if cycle.response_started and not cycle.response_complete:
                self._cut_off()
        except asyncio.CancelledError:  # the server is closing, which is no error to log
            self.cycle.disconnected = True
        finally:
            if self.transport.is_closing():  # a route that gave up its place has had it wait again
                self._on_end(self)

    def _cut_off(self) -> None:
        """A route that leaves its answer unfinished means the client to see that it is."""
        self.cycle.disconnected = True
        self.transport.close()
        self._abort_after(_LAST_BYTES_SECONDS)

    def _abort_after(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else self.loop.call_later(seconds, self.abort)

    def _end(self) -> None:
        self._abort_after(None)
        self._on_end(self)

    # What uvicorn and the event loop call.

    def handle_websocket_upgrade(self, event: h11.Request) -> None:
        self._end()
        self.connections.discard(self)
        link = SocketLink(self.transport, dict(self.scope), self.conn.trailing_data[0])
        self._server.run(link.run(self._server.app, self._server.config.start_seconds))

    def on_response_complete(self) -> None:
        config = self._server.config
        is_sending = self.transport.get_write_buffer_size() > 0
        self._abort_after(config.idle_seconds if is_sending else config.start_seconds)
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._abort_after(self._server.config.idle_seconds)
        super().pause_writing()

    def resume_writing(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            self._abort_after(None)
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()
        super().connection_lost(exc)
