"""`serve`, and `token`, which makes tickets for it."""

import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from ...codec import InputError, Model
from ...codec.wire import STREAM_PATH
from ...server.config import ServerConfig, is_loopback
from . import options
from .console import say
from .live_options import live_threads

FROM_ENVIRONMENT = {"auto_envvar_prefix": "TONEWIRE"}
"""Context settings with which `--max-streams` is also `TONEWIRE_MAX_STREAMS`, and so on."""

_WANTED_FILES = 10_240  # the most that macOS allows


def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = ServerConfig.host,
    port: Annotated[
        int, Option(help="The port to listen on. 0 picks a free one.")
    ] = ServerConfig.port,
    udp_port: Annotated[
        int | None, Option(help="The UDP port for calls. Default: the same as --port.")
    ] = None,
    udp_host: Annotated[str | None, Option(help="The address for UDP. Default: --host.")] = None,
    udp_advertise: Annotated[
        str | None, Option(help="Where callers reach UDP, if NAT hides it: HOST or HOST:PORT.")
    ] = None,
    max_streams: Annotated[
        int | None, Option(min=1, help="Streams at once. Default: what this machine can carry.")
    ] = None,
    max_listeners: Annotated[
        int, Option(min=1, help="Listeners in all rooms and calls. As many more may talk.")
    ] = ServerConfig.max_listeners,
    token: Annotated[
        str | None, Option(envvar="TONEWIRE_TOKEN", help="Clients must send this, or a ticket.")
    ] = None,
    allow_no_token: Annotated[
        bool, Option("--allow-no-token", help="Serve anyone, not only local requests.")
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
    completions: Annotated[
        str | None, Option(help="A speech model's server, as http://HOST:PORT/v1, to speak text.")
    ] = None,
    completions_key: Annotated[str | None, Option(help="That server's API key.")] = None,
    dialect: Annotated[
        str | None, Option(help="How that model spells its tokens: orpheus, or a TOML file.")
    ] = None,
    *,
    runtime: options.LiveModelOptions,
) -> None:
    """Run the websocket server and its web page.

    Every option can come from the environment: --max-streams is TONEWIRE_MAX_STREAMS.
    """
    from ...server.background import run_event_loop
    from ...server.speech.dialect import read_dialect

    # The option parser takes an empty variable for an unset one, and so would drop the guard.
    for variable, value in (("TONEWIRE_TOKEN", token), ("TONEWIRE_TLS_CERT", tls_cert)):
        if value is None and variable in os.environ:
            raise InputError(f"{variable} is empty: give it a value, or unset it")
    config = ServerConfig(
        host=host,
        port=port,
        udp_port=udp_port,
        udp_host=udp_host,
        udp_advertise=udp_advertise,
        max_streams=max_streams,
        max_listeners=max_listeners,
        workers=runtime.threads,
        token=token,
        allow_no_token=allow_no_token,
        origins=tuple(" ".join(origin or ()).replace(",", " ").split()),
        tls_cert=tls_cert,
        tls_key=tls_key,
        idle_seconds=idle_timeout,
        drain_seconds=drain_timeout,
        completions=completions,
        completions_key=completions_key,
        dialect=dialect,
    )
    if dialect:
        runtime = replace(runtime, model=runtime.model or read_dialect(dialect).model)
    # --threads counts the workers. Without it, a lone stream's frames also get the idle cores.
    threads = 1 if runtime.threads else live_threads(runtime.backend, runtime.device)
    model = replace(runtime, threads=threads).load(or_mini=is_loopback(host))
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("tonewire").setLevel(logging.INFO)
    raise_open_file_limit()
    run_event_loop(_run(model, config))


def token(
    room: Annotated[str | None, Option(help="Limit it to the room or call of this name.")] = None,
    ttl: Annotated[float, Option(help="Seconds until it expires.")] = 3600,
    listen_only: Annotated[
        bool, Option("--listen-only", help="Its holder may listen, and not talk.")
    ] = False,
    name: Annotated[str | None, Option(help="What the others in a call see.")] = None,
    token: options.Token = None,
) -> None:
    """Print a ticket, which a server accepts in place of its token."""
    from ...server.access.tickets import make_ticket

    if not token:
        raise InputError("a ticket is signed with the server's token: set TONEWIRE_TOKEN")
    print(make_ticket(token, room, ttl, listen_only, name))


def raise_open_file_limit() -> None:
    """Each connection is a file, and the usual limit is 256 on macOS and 1,024 on Linux."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _WANTED_FILES if hard == resource.RLIM_INFINITY else min(_WANTED_FILES, hard)
        if 0 <= soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def _run(model: Model, config: ServerConfig) -> None:
    import asyncio

    from ...server import Server

    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    task = asyncio.current_task()
    assert task

    def on_signal(*_: object) -> None:
        """The first signal drains, and a second cuts the draining short."""
        loop.call_soon_threadsafe(task.cancel if stop.is_set() else stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    with suppress(asyncio.CancelledError):
        async with Server(model, config) as server:
            gc.freeze()  # or each full collection would stall the streams to walk the modules
            say(f"serving {model.name} to at most {server.max_streams} streams at {server.url}")
            say(f"web page: http{server.url.removeprefix('ws').removesuffix(STREAM_PATH)}/")
            await stop.wait()
