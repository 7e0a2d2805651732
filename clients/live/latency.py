"""Measures each frame from its last needed sample going out to its audio coming back."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...codec.wire import Audio, Event, Packet, Ready, Reconnected


@dataclass
class FrameLatency:
    framing_ms: float
    """What the design costs: filling the frame, and the model's and the resamplers' delays."""
    reply_ms: float = 0


class Stopwatch:
    """For a `roundtrip` stream. One thread may call `sending` while another calls `observe`."""

    def __init__(self, ready: Ready, keep: int | None = None) -> None:
        self._ready = ready
        self._samples = 0
        self._sends = deque[tuple[int, float]]()
        self._open: tuple[FrameLatency, float] | None = None
        self.frames = deque[FrameLatency](maxlen=keep)

    def sending(self, samples: int) -> None:
        self._samples += samples
        self._sends.append((self._samples, time.perf_counter()))

    def observe(self, event: Event) -> None:
        if isinstance(event, Reconnected):  # the new stream counts from 0
            self._samples = 0
            self._open = None
            self._sends = deque()
        elif isinstance(event, Packet):
            self._open = self._begin(event.frame)
        elif isinstance(event, Audio) and self._open:
            frame, sent_at = self._open
            frame.reply_ms = 1000 * (time.perf_counter() - sent_at)
            self.frames.append(frame)

    def _begin(self, frame: int) -> tuple[FrameLatency, float] | None:
        ready = self._ready
        needed = ready.samples_needed(frame)
        while self._sends and self._sends[0][0] < needed:
            self._sends.popleft()
        if not self._sends:
            return None  # completed by the padding at the end
        samples, sent_at = self._sends[0]
        oldest = (frame * ready.frame_samples - ready.lag_samples) / ready.model_sample_rate
        waited = (samples + ready.lookahead_samples) / ready.sample_rate - oldest
        return FrameLatency(1000 * waited), sent_at


def percentiles(values: Sequence[float]) -> dict[str, float]:
    return {f"p{p}": round(float(np.percentile(values, p)), 2) for p in (50, 95, 99)}
