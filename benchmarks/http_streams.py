"""POST /v1/decode/stream beside the websocket: the first sound, and the streams that each carries.

python benchmarks/http_streams.py MODEL
"""

import asyncio
import random
import sys
import time
from urllib.parse import urlsplit

import h11
import numpy as np
from websockets.asyncio.client import connect

from tonewire import codec
from tonewire.assets import SPEECH_CLIP
from tonewire.clients.bench.load import LIMIT_MS, own_server
from tonewire.codec.wire import Packet, text_message

SECONDS = 4
FIRST_SOUND_RUNS = 30


class OverHttp:
    async def open(self, url):
        address = urlsplit(url)
        self._reader, self._writer = await asyncio.open_connection(address.hostname, address.port)
        self._http = h11.Connection(h11.CLIENT)
        headers = [("Host", address.netloc), ("Transfer-Encoding", "chunked")]
        self._put(h11.Request(method="POST", target="/v1/decode/stream", headers=headers))
        return self

    def _put(self, event):
        self._writer.write(self._http.send(event))

    async def send(self, number, frame):
        self._put(h11.Data(f"{frame.tolist()}\n".encode()))

    async def receive(self):
        """How many bytes of sound came."""
        while not isinstance(event := self._http.next_event(), h11.Data):
            if event is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(1 << 16))
        return len(event.data)

    async def close(self):
        self._writer.close()


class OverWebsocket:
    async def open(self, url):
        self._socket = await connect(url, compression=None, proxy=None)
        await self._socket.send(text_message("start", mode="decode"))
        return self

    async def send(self, number, frame):
        await self._socket.send(Packet(number, frame[None], MODEL.code_bits).to_bytes())

    async def receive(self):
        while isinstance(message := await self._socket.recv(), str):
            pass
        return len(message) - 1

    async def close(self):
        self._socket.transport.abort()


async def first_sound_ms(kind, url, is_open):
    """From the first frame, or if not `is_open` from connecting, to the first sound."""
    began = time.perf_counter()
    stream = await kind().open(url)
    if is_open:
        await asyncio.sleep(0.05)
        began = time.perf_counter()
    await stream.send(0, CODES[0])
    await stream.receive()
    waited = time.perf_counter() - began
    await stream.close()
    await asyncio.sleep(0.05)
    return 1000 * waited


def decoding_ms():
    decoder = MODEL.decoder()
    time.sleep(0.05)
    began = time.perf_counter()
    decoder.push(CODES[:1])
    return 1000 * (time.perf_counter() - began)


async def paced(stream, begins):
    """Each frame's wait for its sound, in ms, when they come at the pace of speech."""
    frames = round(SECONDS / MODEL.frame_seconds)
    due = [begins + number * MODEL.frame_seconds for number in range(frames)]

    async def send():
        for number, at in enumerate(due):
            await asyncio.sleep(at - time.perf_counter())
            await stream.send(number, CODES[number])

    sending = asyncio.create_task(send())
    waits = []
    size = 0
    for number, at in enumerate(due):
        while size < 2 * ((number + 1) * MODEL.frame_samples - MODEL.delay_samples):
            size += await stream.receive()
        waits.append(1000 * (time.perf_counter() - at))
    await sending
    await stream.close()
    return waits


async def holds(kind, url, count):
    streams = [await kind().open(url) for _ in range(count)]
    rng = random.Random(0)
    now = time.perf_counter()
    waits = await asyncio.gather(*(paced(s, now + rng.uniform(0.3, 0.7)) for s in streams))
    p99 = np.percentile(waits, 99)
    print(f"  {kind.__name__}, {count} streams: p99 {p99:.0f} ms", flush=True)
    await asyncio.sleep(0 if p99 < LIMIT_MS else 1.5)  # an overloaded server refuses newcomers
    return p99 < LIMIT_MS


async def main(url):
    decoding = np.median([decoding_ms() for _ in range(FIRST_SOUND_RUNS)])
    print(f"Decoding a first frame takes {decoding:.1f} ms. Beyond that, the first sound takes:")
    for is_open, label in ((True, "from the first frame"), (False, "from connecting")):
        for kind in (OverHttp, OverWebsocket):
            runs = [await first_sound_ms(kind, url, is_open) for _ in range(FIRST_SOUND_RUNS)]
            print(f"  {kind.__name__}, {label}: {np.median(runs) - decoding:.1f} ms", flush=True)

    # Both close in on their limit in turn, so that a slow minute falls on both.
    ranges = {kind: [0, round(500 / decoding)] for kind in (OverHttp, OverWebsocket)}
    for _ in range(5):
        for kind, limits in ranges.items():
            count = sum(limits) // 2
            limits[not await holds(kind, url, count)] = count
    for kind, (most, _) in ranges.items():
        print(f"{kind.__name__} carries {most} streams with a p99 under {LIMIT_MS} ms")


if __name__ == "__main__":
    MODEL = codec.load(sys.argv[1], precision="compact")
    audio, rate = codec.files.read_audio(SPEECH_CLIP)
    CODES = MODEL.encode(audio, sample_rate=rate)
    with own_server([f"--model={sys.argv[1]}"]) as address:
        asyncio.run(main(address))
