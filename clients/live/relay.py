"""Sends a recording through a server while its replies are read."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

from ...codec.arrays import Codes, Floats
from ...codec.audio.writing import write_audio
from ...codec.files.formats.code_files import CODE_FORMATS, code_format, write_codes
from ...codec.system.paths import PIPE, extension
from ...codec.wire import Audio, Done, Event, Packet, Reconnected
from ..protocol.client import Client
from .latency import Stopwatch

LIVE_CHUNK_SECONDS = 0.02


class AudioStream(Protocol):
    """A `Client`, or a `LocalCodec` in front of one."""

    def send_audio(self, audio: Floats) -> bool: ...

    def end(self) -> bool: ...

    def __iter__(self) -> Iterator[Event]: ...


def paced(blocks: Iterable[Floats], sample_rate: int) -> Iterator[Floats]:
    """Yield 20 ms chunks, each when a microphone would have it."""
    size = math.ceil(LIVE_CHUNK_SECONDS * sample_rate)
    due = time.perf_counter()
    for block in blocks:
        for at in range(0, len(block), size):
            chunk = block[at : at + size]
            due += len(chunk) / sample_rate
            time.sleep(max(due - time.perf_counter(), 0))
            yield chunk


def exchange(
    stream: AudioStream, send: Callable[[Any], bool], items: Iterable[Any]
) -> Iterator[Event]:
    """Yield the stream's events while a thread passes each of `items` to `send`, and ends it."""
    failures: list[Exception] = []
    stop = threading.Event()

    def send_all() -> None:
        try:
            for item in items:
                if not send(item) or stop.is_set():
                    return
        except Exception as error:
            failures.append(error)
        stream.end()

    sender = threading.Thread(target=send_all, daemon=True)
    sender.start()
    try:
        for event in stream:
            if failures:
                raise failures[0]
            yield event
    finally:
        stop.set()
        sender.join(1)  # the caller is about to close the source that it reads


class Relay:
    """One stream of audio blocks through `client`, with its totals and latency.

    Args:
        stream: What to send to and read from, if not `client` itself.
        watch: Is shown every event.
    """

    def __init__(
        self,
        client: Client,
        blocks: Iterable[Floats],
        stream: AudioStream | None = None,
        watch: Callable[[Event], None] = lambda _: None,
    ) -> None:
        self.client = client
        self.ready = client.ready
        self.stopwatch = Stopwatch(client.ready, keep=10_000)
        self.frames = 0
        self.samples = 0
        self.concealed_frames = 0
        self.lost_seconds: float | None = None
        self._stream = stream or client
        self._events = exchange(self._stream, self._send, blocks)
        self._watch = watch

    def __iter__(self) -> Iterator[Event]:
        for event in self._events:
            self.stopwatch.observe(event)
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
        """Bits a second of code messages, one way, their headers included."""
        ways = 2 if (self.ready.mode, self.ready.media) == ("roundtrip", "codes") else 1
        return 8 * self.client.code_bytes / ways / (max(self.frames, 1) * self.ready.frame_seconds)

    def save(self, target: Path, force: bool) -> None:
        """Run the stream, writing its codes or its audio, as the name asks."""
        if holds_codes(target):
            pieces = (event.codes for event in self if isinstance(event, Packet))
            self.save_codes(target, pieces, force)
        else:
            ready = self.ready
            write_audio(target, audio_of(self), ready.sample_rate, ready.channels, force=force)

    def save_codes(self, target: Path, pieces: Iterable[Codes], force: bool) -> None:
        format = code_format(target, None)
        header = self.ready.header()
        write_codes(target, format, header, pieces, lambda: self.samples, PIPE, force=force)

    def _send(self, block: Floats) -> bool:
        self.stopwatch.sending(len(block))
        return self._stream.send_audio(block)

    def _covered_samples(self) -> int:
        """The length that the frames so far stand for, should the stream break off here."""
        ready = self.ready
        at_model_rate = self.frames * ready.frame_samples - ready.delay_samples
        return at_model_rate * ready.sample_rate // ready.model_sample_rate


def holds_codes(path: Path) -> bool:
    return extension(path) in CODE_FORMATS


def audio_of(events: Iterable[Event]) -> Iterator[Floats]:
    return (event.samples for event in events if isinstance(event, Audio))
