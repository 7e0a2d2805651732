"""Paced streams through a server: their latency, the server's capacity, and a soak."""

import asyncio
import random
import re
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ...codec import TonewireError
from ...codec.arrays import Floats
from ...codec.wire import ConnectError
from ...server import ProtocolError
from ..address import socket_url
from ..client import AsyncClient
from ..conversation import StreamConfig
from ..latency import FrameLatency, Stopwatch, percentiles
from ..relay import LIVE_CHUNK_SECONDS
from .local import speech

RATE = 48_000
LIMIT_MS = 80
PARTS = ("reply", "queue", "compute", "transport", "framing")

Report = dict[str, Any]


@contextmanager
def own_server(arguments: Sequence[str]) -> Iterator[str]:
    """Run `tonewire serve` in another process, so that it shares no GIL with the load."""
    command = [sys.executable, "-m", "tonewire.clients.cli", "serve", "--port", "0"]
    command += [
        "--max-streams",
        "10000",
        "--max-listeners",
        "10000",
        "--drain-timeout",
        "0",
        *arguments,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            line = ""
            for line in process.stderr:
                if line.startswith("serving "):
                    break
            else:
                raise TonewireError(f"the server did not start: {line.strip()}")
            reader = threading.Thread(
                target=lambda log: all(log), args=(process.stderr,), daemon=True
            )
            reader.start()  # a full pipe would block the server
            yield line.split()[-1]
        finally:
            process.terminate()


@dataclass(frozen=True)
class Load:
    """Makes 48 kHz mono `roundtrip` calls, each in 20 ms messages at a microphone's pace."""

    url: str
    token: str | None = None
    ca_file: Path | None = None

    @cached_property
    def chunks(self) -> list[Floats]:
        audio, size = speech(7, RATE, 1), round(LIVE_CHUNK_SECONDS * RATE)
        return [audio[at : at + size] for at in range(0, len(audio), size)]

    def streams(self, count: int, seconds: float) -> Report:
        """Latency with `count` calls at once, whose frames fall due at random moments."""

        async def run() -> list[list[FrameLatency] | None]:
            rng = random.Random(0)
            calls = (self._call(seconds, delay=rng.uniform(0, 0.4)) for _ in range(count))
            return await asyncio.gather(*calls)

        calls = asyncio.run(run())
        frames = [frame for call in calls for frame in call or ()]
        if not frames:
            raise TonewireError(f"{self.url}: the server is busy and took none of the streams")
        times = {p: percentiles([getattr(frame, f"{p}_ms") for frame in frames]) for p in PARTS}
        refused = calls.count(None)
        keeps_up = not refused and times["reply"]["p99"] < LIMIT_MS
        return {
            "streams": count,
            "refused": refused,
            "frames": len(frames),
            "keeps_up": keeps_up,
        } | times

    def ramp(self, seconds: float, told: Callable[[Report], None]) -> list[Report]:
        """Double the streams until the server falls behind, then close in to within 10%."""
        reports, good, bad = [], 0, None
        while bad is None or bad - good > max(good // 10, 1):
            count = max(2 * good, 1) if bad is None else (good + bad) // 2
            reports.append(report := self.streams(count, seconds))
            told(report)
            good, bad = (count, bad) if report["keeps_up"] else (good, count)
        return sorted(reports, key=lambda report: report["streams"])

    def soak(self, minutes: float) -> Report:
        """A hundred short calls a minute, every third cut off inside a frame, watching memory."""

        async def run() -> Report:
            rng, total, memory = random.Random(0), max(round(100 * minutes), 1), []
            async with asyncio.TaskGroup() as group:
                calls = []
                for n in range(total):
                    calls.append(group.create_task(self._call(rng.uniform(1, 9), cut=n % 3 == 2)))
                    await asyncio.sleep(60 * minutes / total)
                    if (n + 1) % max(total // 10, 1) == 0:
                        memory.append(await asyncio.to_thread(self._resident_mb))
            refused = sum(call.result() is None for call in calls)
            return {
                "connections": total,
                "cut": total // 3,
                "refused": refused,
                "server_mb": memory,
            }

        try:
            return asyncio.run(run())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _call(
        self, seconds: float, delay: float = 0, cut: bool = False
    ) -> list[FrameLatency] | None:
        """None if the server was busy."""
        config = StreamConfig(sample_rate=RATE, channels=1, token=self.token, timing=True)
        chunks = self.chunks

        async def send(client: AsyncClient, watch: Stopwatch) -> None:
            start = time.perf_counter() + delay
            for n in range(round(seconds / LIVE_CHUNK_SECONDS)):
                await asyncio.sleep(start + (n + 1) * LIVE_CHUNK_SECONDS - time.perf_counter())
                watch.sending(len(chunk := chunks[n % len(chunks)]))
                await client.send_audio(chunk)
            if cut:
                await client.send_audio(chunks[0][:101])
                client.abort()
            await client.end()

        try:
            async with AsyncClient(self.url, config, ca_file=self.ca_file) as client:
                watch = Stopwatch(client.ready)
                sender = asyncio.create_task(send(client, watch))
                try:
                    async for event in client:
                        watch.observe(event)
                except ConnectError:
                    if not (cut and sender.done()):
                        raise
                finally:
                    sender.cancel()
        except ProtocolError as error:
            if error.code != "busy":
                raise
            return None
        return list(watch.frames)

    def _resident_mb(self) -> float | None:
        """From `/metrics`, which has it on Linux."""
        address = urlsplit(socket_url(self.url, StreamConfig()))
        connection = HTTPConnection(address.netloc, timeout=10)
        if address.scheme == "wss":
            context = ssl.create_default_context(cafile=self.ca_file)
            connection = HTTPSConnection(address.netloc, timeout=10, context=context)
        try:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        except OSError as error:
            raise ConnectError(f"{self.url}: cannot read /metrics: {error}") from error
        finally:
            connection.close()
        found = re.search(r"^process_resident_memory_bytes (\S+)", text, re.MULTILINE)
        return round(float(found[1]) / 1e6, 1) if found else None
