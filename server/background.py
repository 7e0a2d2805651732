"""A server on a thread of its own, for programs that are not async."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from ..codec import Model
from .config import ServerConfig
from .server import Server


@contextmanager
def serve_in_background(model: Model, config: ServerConfig | None = None) -> Iterator[Server]:
    """Yield a warm server, by default on a free loopback port. Leaving the block drains it."""
    started, stop = Future[Server](), Future[None]()

    async def run() -> None:
        try:
            async with Server(model, config or ServerConfig(port=0)) as server:
                started.set_result(server)
                await asyncio.wrap_future(stop)
        except Exception as error:
            started.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=(run(),), daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        stop.set_result(None)
        thread.join()
