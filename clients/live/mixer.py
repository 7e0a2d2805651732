"""Mixes voices for one output, each through a jitter buffer of its own."""

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ...codec.arrays import Floats, remix
from ...codec.dsp.resample import Resampler
from .jitter import JitterBuffer, Source

_BLOCK_SECONDS = 0.01


class Player:
    """An output that calls `fill` for its samples, once something has been played.

    Attributes:
        stream: The output. Close it when done.
        tap: If set, it is given a copy of each block that goes out, on the output's thread.
    """

    stream: Any

    def __init__(self, sample_rate: int, cushion_ms: float, source: Source) -> None:
        self.tap: Callable[[Floats], None] | None = None
        self._input_rate = sample_rate
        self._cushion_seconds = cushion_ms / 1000
        self._source: Source = source
        self._voices: dict[int, tuple[Resampler, JitterBuffer]] = {}
        self._gone: set[int] = set()
        self._earlier_underruns = 0

    @property
    def sample_rate(self) -> int:
        """The output's, as is `channels`."""
        return round(float(self.stream.samplerate))

    @property
    def channels(self) -> int:
        return int(self.stream.channels)

    @property
    def queued_seconds(self) -> float:
        return max(map(len, self._buffers()), default=0) / self.sample_rate

    @property
    def underruns(self) -> int:
        return self._earlier_underruns + sum(buffer.underruns for buffer in self._buffers())

    def play(self, audio: Floats, voice: int = 0) -> None:
        """Queue [samples, any channels] behind what that voice has already said."""
        if voice not in self._voices:
            resampler = Resampler(self._input_rate, self.sample_rate, self.channels)
            layout = (self.sample_rate, self.channels)
            self._voices[voice] = (
                resampler,
                JitterBuffer(*layout, self._cushion_seconds, self._source),
            )
        self._gone.discard(voice)
        resampler, buffer = self._voices[voice]
        buffer.put(resampler.push(remix(audio, self.channels)))
        self.start()

    def start(self) -> None:
        if self.stream.stopped:
            self.stream.start()

    def pause(self, voice: int = 0) -> None:
        """The voice has stopped, so its running out is no underrun."""
        if voice in self._voices:
            self._voices[voice][1].pause()

    def clear(self, voice: int = 0) -> None:
        """Drop what the voice has not yet played."""
        if voice in self._voices:
            self._voices[voice][1].clear()

    def remove(self, voice: int) -> None:
        """The voice has left. What it has said is still played."""
        self.pause(voice)
        self._gone.add(voice)
        for id in self._gone & self._voices.keys():
            if not len(self._voices[id][1]):
                self._earlier_underruns += self._voices.pop(id)[1].underruns

    def fill(self, out: Floats, *_: object) -> None:
        out[:] = 0
        one = np.empty_like(out)
        for buffer in self._buffers():
            buffer.fill(one)
            out += one
        np.clip(out, -1, 1, out=out)
        if self.tap:
            self.tap(out.copy())

    def _buffers(self) -> list[JitterBuffer]:
        return [buffer for _, buffer in list(self._voices.values())]


class SilentPlayer(Player):
    """Plays to nothing but its `tap`, by the system's clock."""

    def __init__(self, sample_rate: int, channels: int, cushion_ms: float, source: Source) -> None:
        super().__init__(sample_rate, cushion_ms, source)
        self.stream = _ClockStream(sample_rate, channels, self.fill)


class _ClockStream:
    """As much of a `sounddevice.OutputStream` as a `Player` uses."""

    def __init__(self, samplerate: int, channels: int, callback: Callable[[Floats], None]) -> None:
        self.samplerate = samplerate
        self.channels = channels
        self.stopped = True
        self._callback = callback
        self._is_closed = threading.Event()

    def start(self) -> None:
        self.stopped = False
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()

    def _run(self) -> None:
        block = np.empty((round(_BLOCK_SECONDS * self.samplerate), self.channels), np.float32)
        due = time.monotonic()
        while not self._is_closed.wait(due - time.monotonic()):
            self._callback(block)
            due += len(block) / self.samplerate
