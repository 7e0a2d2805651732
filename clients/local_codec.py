"""The codec on the client's side of a room, so that only codes cross the network."""

import queue
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..codec import Decoder, Model, TonewireError
from ..codec.arrays import Floats, faded_in
from ..codec.wire import MAX_GAP_FRAMES, Audio, Done, Event, Publisher
from ..codec.wire.packets import Packet
from .client import Client


def encode_locally(client: Client, model: Model, blocks: Iterable[Floats]) -> Iterator[Event]:
    """Publish `blocks` as codes, yielding the events that a server's encoder would have."""
    ready, replies = client.ready, queue.SimpleQueue[Event | TonewireError]()
    encoder = model.encoder(ready.codebooks, sample_rate=ready.sample_rate, channels=ready.channels)
    frames = samples = 0

    def read() -> None:
        try:
            for event in client:
                replies.put(event)
        except TonewireError as error:
            replies.put(error)

    def reply() -> Event:
        if isinstance(event := replies.get(), TonewireError):
            raise event
        return event

    threading.Thread(target=read, daemon=True).start()
    for block in blocks:
        samples += len(block)
        if len(codes := encoder.push(block)):
            client.send_codes(codes)
            yield Packet(frames, codes)
            frames += len(codes)
        while not replies.empty():
            yield reply()
    client.send_codes(codes := encoder.flush())
    client.end()
    yield Packet(frames, codes)
    while not isinstance(event := reply(), Done):
        yield event
    yield replace(event, frames=frames + len(codes), samples_in=samples)


def decode_locally(
    events: Iterable[Event], model: Model, sample_rate: int, channels: int
) -> Iterator[Event]:
    """Pass on a listener's events, with the `Audio` that a server's decoder would have added."""
    decoder: Decoder | None = None
    expected = 0
    for event in events:
        if decoder and isinstance(event, Publisher | Done):
            yield Audio(decoder.flush())
            decoder = None
        yield event
        if not isinstance(event, Packet):
            continue
        if decoder is None:
            decoder = model.decoder(sample_rate=sample_rate, channels=channels)
            yield Audio(faded_in(decoder.push(event.codes), sample_rate))
        else:
            gap = decoder.conceal(min(event.frame - expected, MAX_GAP_FRAMES))
            yield Audio(np.concatenate([gap, decoder.push(event.codes)]))
        expected = event.frame + len(event.codes)
