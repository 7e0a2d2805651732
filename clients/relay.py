"""Sends a recording through a server while its replies are read."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ..codec import Model
from ..codec.arrays import Codes, Floats
from ..codec.audio.writing import write_audio
from ..codec.files.encode import CODE_FORMATS, code_format, write_codes
from ..codec.wire import Audio, Done, Event, Reconnected
from ..codec.wire.packets import Packet
from .client import Client
from .latency import Stopwatch
from .local_codec import encode_locally

LIVE_CHUNK_SECONDS = 0.02


def paced(blocks: Iterable[Floats], sample_rate: int) -> Iterator[Floats]:
    """Yield 20 ms chunks, each when a microphone would have it."""
    size, due = math.ceil(LIVE_CHUNK_SECONDS * sample_rate), time.perf_counter()
    for block in blocks:
        for at in range(0, len(block), size):
            chunk = block[at : at + size]
            due += len(chunk) / sample_rate
            time.sleep(max(due - time.perf_counter(), 0))
            yield chunk


class Relay:
    """One stream of audio blocks through `client`, with its totals and latency.

    With a `model`, they are encoded here. `watch` sees every event.
    """

    def __init__(
        self,
        client: Client,
        blocks: Iterable[Floats],
        model: Model | None = None,
        watch: Callable[[Event], None] = lambda _: None,
    ) -> None:
        self._client, self._blocks, self.ready = client, blocks, client.ready
        self._events = encode_locally(client, model, blocks) if model else self._exchange()
        self._watch = watch
        self.stopwatch = Stopwatch(client.ready, keep=10_000)
        self.frames = self.samples = self.concealed_frames = 0
        self.lost_seconds: float | None = None

    def __iter__(self) -> Iterator[Event]:
        for event in self._events:
            self.stopwatch.heard(event)
            self._watch(event)
            if isinstance(event, Packet):
                self.frames += len(event.codes)
                self.samples = self._covered_samples()
            elif isinstance(event, Reconnected):
                self.lost_seconds = (self.lost_seconds or 0) + event.lost_seconds
            elif isinstance(event, Done):
                self.concealed_frames = event.concealed_frames
                self.samples = event.samples_in if event.frames == self.frames else self.samples
            yield event

    @property
    def wire_bitrate(self) -> float:
        """Bits a second of code messages, their headers included."""
        return 8 * self._client.code_bytes / (max(self.frames, 1) * self.ready.frame_seconds)

    def save(self, target: Path) -> None:
        """Run the stream, writing its codes or its audio, as the name asks."""
        if holds_codes(target):
            self.save_codes(target, (event.codes for event in self if isinstance(event, Packet)))
        else:
            write_audio(target, audio_of(self), self.ready.sample_rate, self.ready.channels)

    def save_codes(self, target: Path, pieces: Iterable[Codes]) -> None:
        format, header = code_format(target, None), self.ready.header()
        write_codes(target, format, header, pieces, lambda: self.samples, Path("-"))

    def _covered_samples(self) -> int:
        """The length that the frames so far stand for, should the stream break off here."""
        r = self.ready
        return (
            (self.frames * r.frame_samples - r.delay_samples) * r.sample_rate // r.model_sample_rate
        )

    def _exchange(self) -> Iterator[Event]:
        """Yield the server's events while a thread sends."""
        failures: list[Exception] = []
        stop = threading.Event()

        def send() -> None:
            try:
                for block in self._blocks:
                    self.stopwatch.sending(len(block))
                    if not self._client.send_audio(block) or stop.is_set():
                        return
            except Exception as error:
                failures.append(error)
            self._client.end()

        sender = threading.Thread(target=send, daemon=True)
        sender.start()
        try:
            for event in self._client:
                if failures:
                    raise failures[0]
                yield event
        finally:
            stop.set()
            sender.join(1)  # the caller is about to close the source that it reads


def holds_codes(path: Path) -> bool:
    return path.suffix[1:].lower() in CODE_FORMATS


def audio_of(events: Iterable[Event]) -> Iterator[Floats]:
    return (event.samples for event in events if isinstance(event, Audio))
