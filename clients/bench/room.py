"""One speaker and many listeners in a room: how soon each frame reaches each of them."""

import asyncio
import secrets
import time
from contextlib import AsyncExitStack

from ...codec.wire import Audio, Publisher
from ..client import AsyncClient
from ..conversation import StreamConfig
from ..latency import percentiles
from ..relay import LIVE_CHUNK_SECONDS
from .load import LIMIT_MS, RATE, Load, Report


def fill_room(load: Load, listeners: int, seconds: float) -> Report:
    """All take 48 kHz PCM, the heaviest kind. Times run from a frame's last needed sample."""
    return asyncio.run(_run(load, listeners, seconds))


async def _run(load: Load, listeners: int, seconds: float) -> Report:
    room, sent_at, delays = f"bench-{secrets.token_hex(4)}", list[float](), list[float]()

    def client(mode: str) -> AsyncClient:
        layout = {"sample_rate": RATE, "channels": 1, "token": load.token}
        config = StreamConfig(mode=mode, room=room, **layout)  # type: ignore[arg-type]
        return AsyncClient(load.url, config, ca_file=load.ca_file)

    async def speak(speaker: AsyncClient) -> None:
        start, samples = time.perf_counter(), 0
        for n in range(round(seconds / LIVE_CHUNK_SECONDS)):
            await asyncio.sleep(start + (n + 1) * LIVE_CHUNK_SECONDS - time.perf_counter())
            samples += len(chunk := load.chunks[n % len(load.chunks)])
            if samples >= speaker.ready.samples_needed(len(sent_at)):
                sent_at.append(time.perf_counter())
            await speaker.send_audio(chunk)
        await speaker.end()

    async def hear(listener: AsyncClient) -> None:
        frames = 0
        async for event in listener:
            if isinstance(event, Audio):
                if frames < len(sent_at):  # the last frames are padding
                    delays.append(1000 * (time.perf_counter() - sent_at[frames]))
                frames += 1
            elif event == Publisher(present=False) and frames:
                await listener.end()

    async with AsyncExitStack() as stack:
        audience = [await stack.enter_async_context(client("listen")) for _ in range(listeners)]
        speaker = await stack.enter_async_context(client("publish"))
        await asyncio.gather(speak(speaker), hear(speaker), *map(hear, audience))
    return {
        "listeners": listeners,
        "frames": len(sent_at),
        "delivered": len(delays),
        "late": sum(delay >= LIMIT_MS for delay in delays),
        "delay": percentiles(delays) | {"max": round(max(delays), 2)},
    }
