"""The codec on the client's side, so that only codes cross the network."""

import itertools
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ...codec import Decoder, Model, TonewireError
from ...codec.arrays import Codes, Floats, faded_in
from ...codec.wire import (
    MAX_MISSING_FRAMES,
    Audio,
    Cleared,
    Done,
    Event,
    Flushed,
    Packet,
    Publisher,
    Reconnected,
)
from ...codec.wire.timeline import Timeline
from ..protocol.client import Client


class PacketDecoder:
    """Decodes one talker's packets from wherever they begin, and conceals real gaps.

    Args:
        losses: For each frame, whether to pretend that it was lost.
        longest_gap: A gap of more frames is left out, and not concealed.
    """

    def __init__(
        self,
        model: Model,
        sample_rate: int,
        channels: int,
        losses: Iterator[bool] | None = None,
        longest_gap: int = MAX_MISSING_FRAMES,
    ) -> None:
        self.concealed_frames = 0
        self._timeline = Timeline[None](model.frame_seconds, longest_gap)
        self._model = model
        self._sample_rate = sample_rate
        self._channels = channels
        self._losses = losses or itertools.repeat(False)
        self._decoder: Decoder | None = None

    def push(self, packet: Packet, now: float | None = None) -> Floats:
        """Return [samples, channels]. `now` is when it came, if not by `time.monotonic`."""
        now = time.monotonic() if now is None else now
        gap = self._timeline.place(packet.frame, len(packet.codes), now)
        if self._decoder is not None:
            return self._decode(self._decoder, gap, packet.codes)
        self._decoder = self._model.decoder(sample_rate=self._sample_rate, channels=self._channels)
        audio = self._decode(self._decoder, 0, packet.codes)
        return faded_in(audio, self._sample_rate) if packet.frame else audio

    def flush(self, *, end: bool = True) -> Floats:
        """End this talker's stream, so that the next packet begins a new one; or its utterance."""
        decoder = self._decoder
        if end:
            self._decoder = None
        return decoder.flush(end=end) if decoder else np.zeros((0, self._channels), np.float32)

    def _decode(self, decoder: Decoder, gap: int, codes: Codes) -> Floats:
        pieces = [decoder.conceal(gap)] if gap else []
        self.concealed_frames += gap
        for frame in codes:
            is_lost = next(self._losses)
            pieces.append(decoder.conceal(1) if is_lost else decoder.push(frame[None]))
            self.concealed_frames += is_lost
        return np.concatenate(pieces)


def decode_locally(events: Iterable[Event], decoder: PacketDecoder) -> Iterator[Event]:
    """Pass on events, with the `Audio` that a server's decoder would have added."""
    for event in events:
        ends = isinstance(event, Publisher | Reconnected | Done)
        if ends or isinstance(event, Flushed | Cleared):
            rest = decoder.flush(end=ends)
            if len(rest) and not isinstance(event, Cleared):
                yield Audio(rest)
        yield event
        if isinstance(event, Packet) and len(audio := decoder.push(event)):
            yield Audio(audio)


class LocalCodec:
    """Stands in for a `publish` or `roundtrip` client whose media are codes, as if they were PCM.

    Like a client, it is sent to from one thread and iterated from another.
    """

    def __init__(self, client: Client, model: Model, losses: Iterator[bool] | None = None) -> None:
        ready = client.ready
        layout = {"sample_rate": ready.sample_rate, "channels": ready.channels}
        self._client = client
        self._ready = ready
        self._decoder = PacketDecoder(model, ready.sample_rate, ready.channels, losses)
        self._encoder = model.encoder(ready.codebooks, **layout)
        self._events = queue.SimpleQueue[Event | TonewireError]()
        self._frames = 0
        self._samples_in = 0

    def send_audio(self, audio: Floats) -> bool:
        self._samples_in += len(audio)
        return self._send(self._encoder.push(audio))

    def end(self) -> bool:
        return self._send(self._encoder.flush()) and self._client.end()

    def __iter__(self) -> Iterator[Event]:
        threading.Thread(target=self._read, daemon=True).start()
        if self._ready.mode == "publish":
            return self._until_done()
        return self._trimmed(decode_locally(self._until_done(), self._decoder))

    def _send(self, codes: Codes) -> bool:
        if not len(codes):
            return True
        if self._ready.mode == "publish":  # a room sends no codes back
            self._events.put(Packet(self._frames, codes, self._ready.code_bits))
        self._frames += len(codes)
        return self._client.send_codes(codes)

    def _read(self) -> None:
        try:
            for event in self._client:
                self._events.put(event)
        except TonewireError as error:
            self._events.put(error)

    def _until_done(self) -> Iterator[Event]:
        while not isinstance(event := self._events.get(), Done):
            if isinstance(event, TonewireError):
                raise event
            yield event
        concealed = self._decoder.concealed_frames
        yield replace(
            event, frames=self._frames, concealed_frames=concealed, samples_in=self._samples_in
        )

    def _trimmed(self, events: Iterable[Event]) -> Iterator[Event]:
        """Leave out the padding of the last frame."""
        samples_out = 0
        for event in events:
            if isinstance(event, Audio):
                event = Audio(event.samples[: self._samples_in - samples_out])
                samples_out += len(event.samples)
            yield event
