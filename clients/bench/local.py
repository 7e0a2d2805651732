"""The model's own speed, with no server."""

import mmap
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...assets import SPEECH_CLIP
from ...codec import Model
from ...codec.arrays import Floats, remix
from ...codec.dsp.resample import resample
from ...codec.files import read_audio
from ..latency import percentiles

FILE_SECONDS = 14
_ROUNDS, _ROUND_FRAMES = 8, 25
_MIN_STREAMS, _MAX_STREAMS, _GROWTH_MB = 10, 500, 100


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


def time_entropy(model: Model) -> dict[str, float]:
    """A frame at a time, as on the wire, with the prior's window full: the median of each way."""
    filling = model.require_prior("entropy coding").config.window_frames
    codes = model.encode(speech(FILE_SECONDS, model.sample_rate, model.channels))
    sender, receiver, times = model.entropy_coder(), model.entropy_coder(), []
    for coder in (sender, receiver):
        coder.skip(np.resize(codes, (filling, model.codebooks)))
    for number, frame in enumerate(codes):
        began = time.perf_counter()
        packet = sender.pack(number, frame)
        packed = time.perf_counter()
        receiver.unpack(packet)
        times.append((packed - began, time.perf_counter() - packed))
    encode_ms, decode_ms = (1000 * np.median(times, axis=0)).round(2).tolist()
    return {"encode_ms": encode_ms, "decode_ms": decode_ms}


def stream_megabytes(model: Model) -> float | None:
    """What each further stream, in both directions, adds to the resident memory. Linux only."""
    statm = Path("/proc/self/statm")
    if not statm.exists():
        return None
    audio = speech(0.2, model.sample_rate, model.channels)
    streams: list[object] = []
    resident: list[float] = []
    while len(streams) < _MAX_STREAMS:
        streams.append((encoder := model.encoder(), decoder := model.decoder()))
        decoder.push(encoder.push(audio))
        resident.append(int(statm.read_text().split()[1]) * mmap.PAGESIZE / 1e6)
        # Small streams first use up the memory that loading left free.
        if len(streams) >= _MIN_STREAMS and resident[-1] - resident[0] > _GROWTH_MB:
            break
    later = len(streams) // 2
    return round((resident[-1] - resident[-1 - later]) / later, 1)
