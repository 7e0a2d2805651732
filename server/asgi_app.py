"""The server as an ASGI app, to mount inside another."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.types import Receive, Scope, Send

from ..codec import Model
from .config import ServerConfig
from .http.routes import Routes
from .service import Service


def asgi(model: Model, config: ServerConfig | None = None) -> "AsgiApp":
    """The protocol, the page and the JavaScript library as an ASGI app, under any prefix.

    Give its `lifespan` to the host app to warm the model at start-up. Without that, the first
    request waits for it.

    Args:
        model: On a backend other than `native`, load it with `threads=1`.
        config: None: the defaults, which serve only local requests. Give it a `token`, or say
            `allow_no_token=True` if the host app guards websockets as well as HTTP.

    Example:
        voice = tonewire.server.asgi(codec.load("mini"), ServerConfig(token=secret))
        app = FastAPI(lifespan=voice.lifespan)
        app.mount("/voice", voice)
    """
    return AsgiApp(model, config or ServerConfig())


class AsgiApp:
    """Made by `asgi`."""

    def __init__(self, model: Model, config: ServerConfig) -> None:
        self.model = model
        self.config = config
        self._starting: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def lifespan(self, _host_app: object = None) -> AsyncIterator[None]:
        """Warm the model on entry, and drain on exit. A mounted app is not told of either."""
        await self._start()
        try:
            yield
        finally:
            await self._service.stop()
            self._starting = None

    async def _start(self) -> None:
        if self._starting is None or self._starting.get_loop().is_closed():
            self._service = Service(self.model, self.config)
            self._routes = Routes(self._service)
            self._starting = asyncio.create_task(self._service.start())
        await asyncio.shield(self._starting)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await receive()
            try:
                await self._start()
            except Exception as error:  # untold, a web server would go on without a lifespan
                await send({"type": "lifespan.startup.failed", "message": str(error)})
                raise
            async with self.lifespan():
                await send({"type": "lifespan.startup.complete"})
                await receive()
            await send({"type": "lifespan.shutdown.complete"})
        else:
            await self._start()
            await self._routes(scope, receive, send)
