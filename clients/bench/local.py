"""The model's own speed, with no server."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ...assets import SPEECH_CLIP
from ...codec import Model
from ...codec.arrays import Floats, remix
from ...codec.files import read_audio
from ...codec.resample import resample
from ..latency import percentiles

FILE_SECONDS = 14
_ROUNDS, _ROUND_FRAMES = 8, 25


@dataclass(frozen=True)
class Engine:
    """Encode plus decode, of a stream's next frame and of a whole recording."""

    frame: Callable[[Floats], object]
    file: Callable[[Floats], object]


def speech(seconds: float, sample_rate: int, channels: int) -> Floats:
    """The bundled clip, looped."""
    clip, rate = read_audio(SPEECH_CLIP)
    looped = np.resize(resample(clip, rate, sample_rate), (round(seconds * sample_rate), 1))
    return remix(looped, channels)


def engine_for(model: Model) -> Engine:
    encoder, decoder = model.encoder(), model.decoder()
    return Engine(
        lambda frame: decoder.push(encoder.push(frame)),
        lambda audio: model.decode(model.encode(audio)),
    )


def _milliseconds(work: Callable[[Floats], object], audio: Floats) -> float:
    began = time.perf_counter()
    work(audio)
    return 1000 * (time.perf_counter() - began)


def time_engines(model: Model, engines: Mapping[str, Engine]) -> dict[str, dict[str, float]]:
    """The engines take turns, so that a machine's changing load falls on all alike."""
    stages = model.config.encoder.stages + model.config.decoder.stages
    filling = max(stage.window_tokens // stage.tokens_per_frame for stage in stages) + 1
    count = filling + _ROUNDS * _ROUND_FRAMES
    audio = speech(count * model.frame_seconds, model.sample_rate, model.channels)
    frames = np.split(audio, count)
    for engine in engines.values():
        for frame in frames[:filling]:
            engine.frame(frame)

    times: dict[str, list[float]] = {name: [] for name in engines}
    for at in range(filling, count, _ROUND_FRAMES):
        for name, engine in engines.items():
            times[name] += [_milliseconds(engine.frame, f) for f in frames[at : at + _ROUND_FRAMES]]
    recording = audio[: FILE_SECONDS * model.sample_rate]
    files = [[_milliseconds(e.file, recording) for e in engines.values()] for _ in range(3)]
    return {
        name: percentiles(times[name])
        | {"file_times_real_time": round(1000 * FILE_SECONDS / ms, 1)}
        for name, ms in zip(engines, np.median(files, axis=0).tolist(), strict=True)
    }
