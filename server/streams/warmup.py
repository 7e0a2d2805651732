"""Runs the model before any client does, and learns from that how many streams it can carry.

It measures CPU time, which other programs on the machine do not stretch.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...codec import Model
from ...codec.backends.native import NativeBackend
from ...codec.engine.threads import helpers
from ...codec.system.cores import cpu_allowance
from ...codec.wire import PCM_TAG, StreamConfig
from .handshake import default_settings
from .session import Session, advance, is_odd_rate

_RATE = 48_000
_ODD_RATE = 47_999
_BATCH_STREAMS = 4
_FRAMES = 5
_BUSY_SHARE = 0.85  # queues grow quickly past this
# A reply waits out one batch and then runs in the next, and some batches are larger than the mean.
_BATCHES_IN_A_REPLY = 2.5
# A frame's messages, and the workers' turns at the GIL, cost as much as this many calls in Python.
_SERVING_CALLS = 13_000
_GIL_SHARE = 0.6  # of that, which can run on only one core


@dataclass(frozen=True)
class Capacity:
    streams: int
    """How many live 48 kHz round trips, with no options, the server keeps up with."""
    entropy: float = 0
    """What the option adds to a stream's cost, which is otherwise 1. So too the others."""
    speech_end: float = 0
    odd_rate: float = 0
    """For a rate near 48 kHz with no small ratio to the model's: the resampler's slow path."""

    def cost(self, settings: StreamConfig) -> float:
        rate = settings.sample_rate or _RATE
        return (
            1
            + self.entropy * settings.entropy
            + self.speech_end * (settings.speech_end or settings.loss > 0)  # both run the prior
            + self.odd_rate * is_odd_rate(rate) * rate / _RATE
        )


class Costs(NamedTuple):
    """In seconds of CPU time."""

    batch: float
    """What a batch takes whatever its size: mostly the pass over the weights."""
    frame: float
    """What each stream's frame adds to that."""
    serving: float
    """What a frame takes outside the model."""

    def streams(self, frame_seconds: float, workers: int, cores: float) -> int:
        """The most live streams whose replies come within a frame's length.

        Workers run batch after batch. If frames take a share `u` of their time, a batch lasts
        `batch / (1 - u)`. So the longer a pass over the weights is, the lower `u` must stay.
        """
        share = _BUSY_SHARE * (1 - _BATCHES_IN_A_REPLY * self.batch / frame_seconds)
        wall_seconds = max(
            (self.frame + self.serving) / cores, self.frame / workers, _GIL_SHARE * self.serving
        )
        # A stream with a core to itself waits for no other.
        is_fast_enough = self.batch + self.frame + self.serving < _BUSY_SHARE * frame_seconds
        alone = min(workers, int(cores)) if is_fast_enough else 0
        return max(int(share * frame_seconds / wall_seconds), alone, 1)


def warm_up(model: Model) -> None:
    """Pay now for what the model does only once, and not in some client's first frame."""
    _batch_seconds(model, _plain(model), streams=1, frames=1)
    if model.prior:
        model.speech_end_detector()


def measure_capacity(model: Model, workers: int) -> Capacity:
    """What `workers` threads can carry. Call `warm_up` first."""
    cores = cpu_allowance()
    threads = min(workers, math.ceil(cores))
    plain = _plain(model)
    with helpers().kept_out(), ThreadPoolExecutor(threads) as pool:

        def on_all_cores(measure: Callable[[], float]) -> float:
            """Cores slow each other down: they share memory, and two may be one core's threads."""
            trials = [pool.submit(measure) for _ in range(threads)]
            return float(np.mean([trial.result() for trial in trials]))

        def batch_seconds(settings: StreamConfig, streams: int = 1) -> float:
            return on_all_cores(partial(_batch_seconds, model, settings, streams))

        alone = frame = batch_seconds(plain)
        if (streams := min(model.backend.batch_streams, _BATCH_STREAMS)) > 1:
            frame = min((batch_seconds(plain, streams) - alone) / (streams - 1), alone)
            frame = max(frame, alone / model.backend.batch_streams)
        costs = Costs(
            batch=alone - frame,
            frame=frame + on_all_cores(partial(_full_windows_seconds, model)),
            serving=on_all_cores(_serving_seconds),
        )

        def extra(settings: StreamConfig) -> float:
            return max(batch_seconds(settings) - alone, 0) / (costs.frame + costs.serving)

        return Capacity(
            streams=costs.streams(model.frame_seconds, workers, cores),
            entropy=extra(replace(plain, entropy=True)) if model.prior else 0,
            speech_end=extra(replace(plain, speech_end=True)) if model.prior else 0,
            odd_rate=extra(replace(plain, sample_rate=_ODD_RATE)),
        )


def _plain(model: Model) -> StreamConfig:
    return replace(default_settings(model), sample_rate=_RATE, channels=1)


def _cpu_seconds(work: Callable[[], object], times: int = _FRAMES) -> float:
    seconds = []
    for _ in range(times):
        cpu_began, began = time.thread_time(), time.perf_counter()
        work()
        cpu, wall = time.thread_time() - cpu_began, time.perf_counter() - began
        seconds.append(min(cpu, wall) or wall)  # Windows counts CPU time in ticks of 16 ms
    return float(np.percentile(seconds, 25))  # disturbances only ever add


def _batch_seconds(
    model: Model, settings: StreamConfig, streams: int, frames: int = _FRAMES
) -> float:
    """A batch of new streams' frames."""
    sessions = [Session(model, settings) for _ in range(streams)]
    samples = sessions[0].ready.samples_needed(frames - 1)
    noise = np.random.default_rng(0).integers(-3000, 3000, samples).astype("<i2")
    for session in sessions:
        session.receive(PCM_TAG + noise.tobytes())
    seconds = _cpu_seconds(partial(advance, sessions), frames)
    for session in sessions:
        if session.failure:
            raise session.failure
    return seconds


def _full_windows_seconds(model: Model) -> float:
    """What a frame costs more once attention's windows are full. Only the engine skips the rest."""
    backend = model.backend
    if not isinstance(backend, NativeBackend):
        return 0
    new, old = (_cpu_seconds(backend.round_trip_from(frame)) for frame in (0, 1_000_000))
    return max(old - new, 0)


def _serving_seconds() -> float:
    def call(number: int) -> int:
        return number

    return _cpu_seconds(lambda: [call(number) for number in range(_SERVING_CALLS)])
