"""Minutes of short streams and of clients that misbehave, watching the server's memory."""

import asyncio
import random
import re
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

import numpy as np
from websockets.frames import Frame, Opcode

from ...codec.wire import STREAM_PATH, ConnectError, Packet, ProtocolError, StreamConfig
from ...server.access.admission import MAX_WAITING
from ...server.background import run_event_loop
from ..live.latency import percentiles
from ..protocol.address import socket_url, tls_context
from .load import Load, Report
from .probe import Probe, Target, framed

_STREAMS_A_MINUTE = 100
_STREAMS_A_BAD_CLIENT = 10
_BAD_SECONDS = 3


def soak(load: Load, minutes: float, with_bad_clients: bool) -> Report:
    """Every third stream is cut off inside a frame.

    Args:
        with_bad_clients: Adds one for every ten streams. It is only for a server of one's own.
    """
    try:
        return run_event_loop(_soak(load, minutes, with_bad_clients))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def _soak(load: Load, minutes: float, with_bad_clients: bool) -> Report:
    rng = random.Random(0)
    total = max(round(_STREAMS_A_MINUTE * minutes), 1)
    streams = []
    memory_mb = []
    bad_clients = 0
    async with asyncio.TaskGroup() as group:
        for n in range(total):
            stream = load.stream(await load.open(), rng.uniform(1, 9), cut=n % 3 == 2)
            streams.append(group.create_task(stream))
            if with_bad_clients and n % _STREAMS_A_BAD_CLIENT == 0:
                group.create_task(_misbehave(load.target, bad_clients))
                bad_clients += 1
            await asyncio.sleep(60 * minutes / total)
            if (n + 1) % max(total // 10, 1) == 0:
                memory_mb.append(await asyncio.to_thread(_resident_mb, load.target))
    results = [stream.result() for stream in streams]
    replies_ms = [frame["reply"] for frames in results for frame in frames or ()]
    return {
        "connections": total,
        "cut": total // 3,
        "refused": results.count(None),
        "bad_clients": bad_clients,
        "reply": percentiles(replies_ms) if replies_ms else None,
        "server_mb": memory_mb,
    }


async def _misbehave(target: Target, turn: int) -> None:
    kinds = (_dump_codes_and_vanish, _ping_and_never_read, _sit_idle, _decode_unpaced, _odd_rates)
    with suppress(ProtocolError, ConnectError):  # the server is expected to throw them out
        await kinds[turn % len(kinds)](target)


def _many_frames(probe: Probe, frames: int) -> bytes:
    ready = probe.ready.result()
    codes = np.zeros((frames, 1), np.int64)
    return framed(Packet(0, codes, ready.code_bits).to_bytes())


async def _linger(*probes: Probe) -> None:
    await asyncio.sleep(_BAD_SECONDS)
    for probe in probes:
        probe.cut()
        probe.done.exception()  # marks it as seen


async def _dump_codes_and_vanish(target: Target) -> None:
    probe = await target.open(StreamConfig(mode="publish", room="soak", media="codes"))
    probe.write(_many_frames(probe, 700_000))
    await _linger(probe)


async def _ping_and_never_read(target: Target) -> None:
    probe = await target.open(StreamConfig(mode="encode"))
    probe.transport.pause_reading()
    probe.write(Frame(Opcode.PING, bytes(125)).serialize(mask=True) * 200_000)
    await _linger(probe)


async def _sit_idle(target: Target) -> None:
    address = urlsplit(target.url)
    writers = []
    for _ in range(MAX_WAITING + 44):
        writers.append((await asyncio.open_connection(address.hostname, address.port))[1])
    await asyncio.sleep(_BAD_SECONDS)
    for writer in writers:
        writer.close()


async def _decode_unpaced(target: Target) -> None:
    probes = [await target.open(StreamConfig(mode="decode")) for _ in range(15)]
    for probe in probes:
        probe.write(_many_frames(probe, 40))
    await _linger(*probes)


async def _odd_rates(target: Target) -> None:
    rates = random.sample(range(8_000, 48_000), 14)
    configs = [StreamConfig(mode="listen", room=f"soak {r}", sample_rate=r) for r in rates]
    await _linger(*[await target.open(config) for config in configs])


def _resident_mb(target: Target) -> float | None:
    """From `/metrics`, which has it on Linux."""
    address = urlsplit(socket_url(target.url, StreamConfig()))
    connection = HTTPConnection(address.netloc, timeout=10)
    if address.scheme == "wss":
        context = tls_context(target.ca_file)
        connection = HTTPSConnection(address.netloc, timeout=10, context=context)
    try:
        with closing(connection):
            connection.request("GET", address.path.removesuffix(STREAM_PATH) + "/metrics")
            text = connection.getresponse().read().decode()
    except OSError as error:
        raise ConnectError(f"{target.url}: cannot read /metrics: {error}") from error
    found = re.search(r"^process_resident_memory_bytes (\S+)", text, re.MULTILINE)
    return round(float(found[1]) / 1e6, 1) if found else None
