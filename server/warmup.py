"""Runs the model before any client does, and learns from that how many it can carry."""

import statistics
import time

from ..codec import Model
from ..codec.system.cores import usable_cores
from ..codec.wire import Settings
from ..codec.wire.packets import PCM_TAG
from .session import Session, advance

_RATE = 48_000
_BUSY_SHARE = 0.8  # queues grow quickly past this
_PYTHON_SECONDS = 0.0012  # a frame's sockets and glue, which hold the GIL and so share one core


def default_workers(model: Model) -> int:
    """Threads that share a small model only split its batches and fight over the GIL."""
    return 1 if model.backend.batch_streams > 1 else min(usable_cores(), 4)


def warm_up(model: Model, workers: int) -> int:
    """Return the number of live 48 kHz `roundtrip` streams that `workers` threads keep up with."""
    settings = Settings("roundtrip", _RATE, 1, "s16le", model.codebooks)
    sessions = [Session(model, settings) for _ in range(min(model.backend.batch_streams, 8))]
    for session in sessions:
        session.receive(PCM_TAG + bytes(2 * _RATE))
    if model.prior:  # now, and not in some client's first lost frame
        model.speech_end_detector()
    times = []
    while sessions[0].due:
        began = time.perf_counter()
        advance(sessions)
        times.append((time.perf_counter() - began) / len(sessions))
    per_frame = statistics.median(times) / min(workers, usable_cores()) + _PYTHON_SECONDS
    return max(int(_BUSY_SHARE * model.frame_seconds / per_frame), 1)
