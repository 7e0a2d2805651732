"""A server on a thread of its own, for programs that are not async."""

import asyncio
import sys
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from ..codec import Model
from .config import ServerConfig
from .server import Server

_Result = TypeVar("_Result")


def run_event_loop(main: Coroutine[Any, Any, _Result]) -> _Result:
    """`asyncio.run`, on uvloop where that exists: it halves the cost of a message."""
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


@contextmanager
def serve_in_background(model: Model, config: ServerConfig | None = None) -> Iterator[Server]:
    """Run a warm `Server` until the block ends, and then drain it.

    Args:
        model: On a backend other than `native`, load it with `threads=1`.
        config: None: the defaults, on a free loopback port.

    Raises:
        TonewireError: It cannot listen there.

    Example:
        with serve_in_background(model) as server, Client(server.url) as client:
            ...
    """
    started = Future[Server]()
    stop = Future[None]()

    async def run() -> None:
        try:
            async with Server(model, config or ServerConfig(port=0)) as server:
                started.set_result(server)
                await asyncio.wrap_future(stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=run_event_loop, args=(run(),), daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        stop.set_result(None)
        thread.join()
