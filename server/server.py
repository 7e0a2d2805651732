"""The stand-alone server: it listens, and has uvicorn carry each connection to the routes."""

import asyncio
import errno
import socket
import ssl
from typing import Self

from ..codec import FileError, Model, TonewireError
from ..codec.wire import STREAM_PATH
from .config import ServerConfig
from .http.routes import Routes
from .service import Service
from .transport.binding import bind_all
from .transport.http_connection import HttpConnection, WebServer


class Server:
    """Listens, warm, for the length of an `async with` block. Leaving the block drains it.

    Args:
        model: On a backend other than `native`, load it with `threads=1`.
        config: None: the defaults, on 127.0.0.1:8765.

    Raises:
        TonewireError: On entry, if it cannot listen there or use the certificate.

    Example:
        async with Server(model, ServerConfig(port=0)) as server:
            print(server.url)
            await stop.wait()
    """

    def __init__(self, model: Model, config: ServerConfig | None = None) -> None:
        self.model = model
        self.config = config or ServerConfig()
        self.max_streams = 0
        """The limit in force, once it has started."""

    @property
    def url(self) -> str:
        """Where clients connect."""
        host = f"[{self.config.host}]" if ":" in self.config.host else self.config.host
        return f"{'wss' if self.config.tls_cert else 'ws'}://{host}:{self._port}{STREAM_PATH}"

    async def __aenter__(self) -> Self:
        self._tls = _tls_context(self.config)
        self._service = Service(self.model, self.config)
        self._web = WebServer(Routes(self._service), self.config)
        self._sockets = _listen(self.config.host, self.config.port)
        self._port = self._sockets[0].getsockname()[1]
        for listening in self._sockets:
            self._web.run(self._accept(listening))
        try:
            await self._service.start(self._port)
        except BaseException:
            await self._close()
            raise
        self.max_streams = self._service.admission.capacity.streams
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._service.stop()
        finally:
            await self._close()

    async def _close(self) -> None:
        await self._web.close()
        for listening in self._sockets:
            listening.close()

    async def _accept(self, listening: socket.socket) -> None:
        """Our own loop, so that each connection is counted before its TLS handshake."""
        loop = asyncio.get_running_loop()
        admission = self._service.admission
        while True:
            try:
                connection, address = await loop.sock_accept(listening)
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    admission.evict()
                await asyncio.sleep(0.01)
                continue
            peer = HttpConnection(self._web, address[0], on_end=admission.forget)
            admission.wait(peer)
            peer.open(connection, self._tls)
            await asyncio.sleep(0)  # lets an evicted connection give up its file


def _listen(host: str, port: int) -> list[socket.socket]:
    try:
        return bind_all(host, port, socket.SOCK_STREAM)
    except OSError as error:
        raise TonewireError(f"cannot listen on {host}:{port}: {error.strerror}") from error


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
