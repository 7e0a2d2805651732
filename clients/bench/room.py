"""Rooms and calls under load: how soon each frame reaches each of those who are to hear it."""

import asyncio
import random
import secrets
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from ...codec.wire import Event, Packet, Publisher, StreamConfig
from ...server.background import run_event_loop
from ..live.latency import percentiles
from ..live.relay import LIVE_CHUNK_SECONDS
from .load import CHUNK_SAMPLES, END, LIMIT_MS, RATE, Load, Report
from .probe import Probe, Target, framed


def fill_room(load: Load, listeners: int, seconds: float) -> Report:
    """All take 48 kHz PCM, the heaviest kind. Times run from a frame's last needed sample."""
    room = f"bench-{secrets.token_hex(4)}"
    sent_at: list[float] = []
    delays_ms: list[float] = []

    async def run() -> None:
        config = StreamConfig(mode="listen", room=room, sample_rate=RATE, channels=1)
        with ExitStack() as stack:
            audience = [await _open(stack, load.target, config) for _ in range(listeners)]
            for listener in audience:
                ready = listener.ready.result()  # frames that only fill a look-ahead give no audio
                _time_arrivals(
                    listener, sent_at, delays_ms, ready.lag_samples // ready.frame_samples
                )
            speaker = await _open(stack, load.target, replace(config, mode="publish"))
            _speak(speaker, load.chunks, seconds, sent_at)
            await asyncio.gather(*(probe.done for probe in (speaker, *audience)))

    assert load.chunks
    run_event_loop(run())
    return {"listeners": listeners, "frames": len(sent_at)} | _delay_report(delays_ms)


def fill_calls(target: Target, calls: int, seconds: float) -> Report:
    """Two people in each, both talking all the time. Times run from sending a frame's codes."""
    prefix = f"bench-{secrets.token_hex(4)}"
    rng = random.Random(0)
    delays_ms: list[float] = []

    async def run() -> int:
        with ExitStack() as stack:
            configs = [StreamConfig(mode="call", room=f"{prefix}-{n}") for n in range(calls)]
            pairs = [[await _open(stack, target, each) for _ in range(2)] for each in configs]
            ready = pairs[0][0].ready.result()
            codes = np.random.default_rng(0).integers(0, ready.codebook_size, (1, ready.codebooks))
            count = round(seconds / ready.frame_seconds)
            messages = [framed(Packet(n, codes, ready.code_bits).to_bytes()) for n in range(count)]
            for pair in pairs:
                for talker, hearer in (pair, pair[::-1]):
                    sent_at: list[float] = []
                    _time_arrivals(hearer, sent_at, delays_ms)
                    _talk(talker, messages, rng.uniform(0.1, 0.5), sent_at)
            await asyncio.gather(*(probe.done for pair in pairs for probe in pair))
        return 2 * calls * count

    frames = run_event_loop(run())
    return {"calls": calls, "frames": frames} | _delay_report(delays_ms)


async def _open(stack: ExitStack, target: Target, config: StreamConfig) -> Probe:
    probe = await target.open(config)
    stack.enter_context(closing(probe.transport))
    return probe


def _speak(speaker: Probe, chunks: list[bytes], seconds: float, sent_at: list[float]) -> None:
    ready = speaker.ready.result()
    count = round(seconds / LIVE_CHUNK_SECONDS)

    def send(n: int) -> None:
        if (n + 1) * CHUNK_SAMPLES >= ready.samples_needed(len(sent_at)):
            sent_at.append(time.perf_counter())
        speaker.write(chunks[n % len(chunks)] + (END if n == count - 1 else b""))

    speaker.repeat(send, count, time.perf_counter(), LIVE_CHUNK_SECONDS)


def _talk(talker: Probe, messages: list[bytes], delay: float, sent_at: list[float]) -> None:
    """Send a frame at a time, and leave a second after the last, when the other has ended too."""
    frame_seconds = talker.ready.result().frame_seconds
    count = len(messages) + round(1 / frame_seconds)

    def send(n: int) -> None:
        if n < len(messages):
            sent_at.append(time.perf_counter())
            talker.write(messages[n])
        elif n == count - 1:
            talker.write(END)

    talker.repeat(send, count, time.perf_counter() + delay, frame_seconds)


def _time_arrivals(
    hearer: Probe, sent_at: list[float], delays_ms: list[float], frames: int = 0
) -> None:
    """`frames` is the number of the first that will arrive."""

    def receive(message: bytes | Event) -> None:
        nonlocal frames
        if isinstance(message, bytes):
            if frames < len(sent_at):  # a room's last frames are padding
                delays_ms.append(1000 * (time.perf_counter() - sent_at[frames]))
            frames += 1
        elif message == Publisher(present=False) and frames:
            hearer.write(END)

    hearer.on_message = receive


def _delay_report(delays_ms: list[float]) -> Report:
    return {
        "delivered": len(delays_ms),
        "late": sum(delay >= LIMIT_MS for delay in delays_ms),
        "delay": percentiles(delays_ms) | {"max": round(max(delays_ms), 2)},
    }
