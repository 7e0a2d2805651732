"""The model's own speed, with no server."""

import mmap
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...assets import SPEECH_CLIP
from ...codec import Model, drain_decoders, drain_encoders
from ...codec.arrays import Codes, Floats, remix
from ...codec.audio.reading import read_audio
from ...codec.dsp.resample import resample
from ..live.latency import percentiles

FILE_SECONDS = 14
BATCH_STREAMS = 16

_ROUNDS = 8
_ROUND_FRAMES = 12
_BATCH_ROUND_FRAMES = 2
_FILE_ROUNDS = 3
_MIN_STREAMS = 10
_MAX_STREAMS = 500
_GROWTH_MB = 100


class Coding(NamedTuple):
    encode: Callable[[Floats], Any]
    """Takes [samples, channels]."""
    decode: Callable[[Any], object]
    """Takes what `encode` gave."""


@dataclass(frozen=True)
class Contestant:
    """One implementation of a model. Its streams' KV caches are already full."""

    frame: Coding | None = None
    """A stream's next frame."""
    file: Coding | None = None
    """A whole recording, from its start."""
    batch: Coding | None = None
    """The same next frame in each of `BATCH_STREAMS` streams."""


def speech(seconds: float, sample_rate: int, channels: int) -> Floats:
    """The bundled clip, looped."""
    clip, rate = read_audio(SPEECH_CLIP)
    looped = np.resize(resample(clip, rate, sample_rate), (round(seconds * sample_rate), 1))
    return remix(looped, channels)


def filling_frames(model: Model) -> list[Floats]:
    """Enough frames of speech to fill the longest attention window, and any look-ahead."""
    stages = model.config.encoder.stages + model.config.decoder.stages
    windows = (stage.window_tokens // stage.tokens_per_frame for stage in stages)
    count = max([*windows, 2 * model.config.lookahead_frames]) + 1
    return np.split(speech(count * model.frame_seconds, model.sample_rate, model.channels), count)


def tonewire_contestant(model: Model, *, with_batch: bool) -> Contestant:
    def streams(count: int) -> Coding:
        encoder, decoder = model.encoder(), model.decoder()
        decoder.push(encoder.push(np.concatenate(filling_frames(model))))
        encoders = [encoder.fork() for _ in range(count)]
        decoders = [decoder.fork() for _ in range(count)]

        def encode(audio: Floats) -> list[Codes]:
            for each in encoders:
                each.feed(audio)
            return drain_encoders(encoders)

        def decode(frames: list[Codes]) -> object:
            for each, codes in zip(decoders, frames, strict=True):
                each.feed(codes)
            return drain_decoders(decoders)

        return Coding(encode, decode)

    return Contestant(
        frame=streams(1),
        file=Coding(model.encode, model.decode),
        batch=streams(BATCH_STREAMS) if with_batch else None,
    )


def time_contestants(
    model: Model, contestants: Mapping[str, Contestant]
) -> dict[str, dict[str, float]]:
    """They take turns, so that a machine's changing load falls on all alike."""
    recording = speech(FILE_SECONDS, model.sample_rate, model.channels)
    size = model.frame_samples
    frames = [recording[at : at + size] for at in range(0, len(recording) - size + 1, size)]
    times: dict[str, dict[str, list[tuple[float, float]]]] = {name: {} for name in contestants}
    for kind, rounds, inputs in (
        ("frame", _ROUNDS, frames[:_ROUND_FRAMES]),
        ("batch", _ROUNDS, frames[:_BATCH_ROUND_FRAMES]),
        ("file", _FILE_ROUNDS, [recording]),
    ):
        for _ in range(rounds):
            for name, contestant in contestants.items():
                if work := getattr(contestant, kind):
                    times[name].setdefault(kind, []).extend(_time_ms(work, x) for x in inputs)
    return {name: _summary(by_kind) for name, by_kind in times.items()}


def _time_ms(coding: Coding, audio: Floats) -> tuple[float, float]:
    """To encode, and to decode."""
    began = time.perf_counter()
    codes = coding.encode(audio)
    encoded = time.perf_counter()
    coding.decode(codes)
    return 1000 * (encoded - began), 1000 * (time.perf_counter() - encoded)


def _summary(times: Mapping[str, list[tuple[float, float]]]) -> dict[str, float]:
    """Medians, but for the percentiles of a live frame's encoding plus decoding."""

    def medians(kind: str) -> list[float]:
        both = np.median(np.sum(times[kind], axis=1))
        return [*np.median(times[kind], axis=0).tolist(), float(both)]

    summary = {}
    if "frame" in times:
        summary["encode_ms"], summary["decode_ms"], _ = medians("frame")
        summary |= percentiles([sum(pair) for pair in times["frame"]])
    if "file" in times:
        for part, ms in zip(("file_encode", "file_decode", "file"), medians("file"), strict=True):
            summary[f"{part}_times_real_time"] = 1000 * FILE_SECONDS / ms
    if "batch" in times:
        for part, ms in zip(
            ("batch_encode", "batch_decode", "batch"), medians("batch"), strict=True
        ):
            summary[f"{part}_ms"] = ms / BATCH_STREAMS
    return {key: round(value, 2) for key, value in summary.items()}


def time_entropy(model: Model) -> dict[str, float]:
    """A frame at a time, as on the wire, with the prior's window full: the median of each way."""
    filling = model.require_prior("entropy coding").config.window_frames
    codes = model.encode(speech(FILE_SECONDS, model.sample_rate, model.channels))
    sender = model.entropy_coder()
    receiver = model.entropy_coder()
    for coder in (sender, receiver):
        coder.skip(np.resize(codes, (filling, codes.shape[1])))
    times = []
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
