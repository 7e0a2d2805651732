"""`serve`."""

import logging
import signal
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from ...codec import Model
from ...server.config import ServerConfig, is_loopback
from . import options
from .console import say


def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = ServerConfig.host,
    port: Annotated[int, Option(help="0 picks a free one.")] = ServerConfig.port,
    max_streams: Annotated[
        int | None, Option(min=1, help="Default: what the warm-up shows this machine can carry.")
    ] = None,
    max_listeners: Annotated[
        int, Option(min=1, help="In all rooms together.")
    ] = ServerConfig.max_listeners,
    token: Annotated[
        str | None, Option(envvar="TONEWIRE_TOKEN", help="Clients must send this.")
    ] = None,
    allow_no_token: Annotated[
        bool, Option("--allow-no-token", help="Listen beyond loopback without a token.")
    ] = False,
    origin: Annotated[
        list[str] | None, Option(help="A web origin that may connect. Repeatable.")
    ] = None,
    tls_cert: Annotated[Path | None, Option(help="A PEM certificate chain, for wss://.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its key, if in another file.")] = None,
    idle_timeout: Annotated[
        float, Option(help="Seconds that a client may send nothing, or read nothing.")
    ] = ServerConfig.idle_seconds,
    drain_timeout: Annotated[
        float, Option(help="Seconds that open streams get after SIGTERM.")
    ] = ServerConfig.drain_seconds,
    *,
    runtime: options.ModelOptions,
) -> None:
    """Run the websocket server and its web page."""
    import asyncio

    config = ServerConfig(
        host=host,
        port=port,
        max_streams=max_streams,
        max_listeners=max_listeners,
        workers=runtime.threads,
        token=token,
        allow_no_token=allow_no_token,
        origins=tuple(origin or ()),
        tls_cert=tls_cert,
        tls_key=tls_key,
        idle_seconds=idle_timeout,
        drain_seconds=drain_timeout,
    )
    chosen = replace(runtime, threads=1).load(or_mini=is_loopback(host))
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("tonewire").setLevel(logging.INFO)
    asyncio.run(_run(chosen, config))


async def _run(model: Model, config: ServerConfig) -> None:
    import asyncio
    import contextlib

    from ...codec.wire import STREAM_PATH
    from ...server import Server

    stop, loop, task = asyncio.Event(), asyncio.get_running_loop(), asyncio.current_task()
    assert task

    def on_signal(*_: object) -> None:
        """The first signal drains, and a second cuts the draining short."""
        loop.call_soon_threadsafe(task.cancel if stop.is_set() else stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    with contextlib.suppress(asyncio.CancelledError):
        async with Server(model, config) as server:
            say(f"serving {model.name} to at most {server.max_streams} streams at {server.url}")
            say(f"web page: http{server.url.removeprefix('ws').removesuffix(STREAM_PATH)}/")
            await stop.wait()
