"""The microphone and the loudspeaker, through PortAudio."""

import queue
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..codec import TonewireError
from ..codec.arrays import Floats, remix
from ..codec.dsp.resample import Resampler
from .jitter import JitterBuffer
from .relay import LIVE_CHUNK_SECONDS

_BACKLOG_CHUNKS = 250  # 5 s; speech that a stalled network held longer is no longer live
_LATE_SECONDS = 0.4
_DEAD_SECONDS = 5


class DeviceError(TonewireError):
    """An audio device that is missing or fails."""


def _sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise DeviceError(
            "the microphone needs PortAudio: apt install libportaudio2, or brew install portaudio"
        ) from error
    return sounddevice


def list_devices() -> str:
    return str(_sounddevice().query_devices()) or "no audio devices"


def _open(kind: str, name: str | None, callback: Any) -> Any:
    """At the device's own rate and channels: forcing others fails on some and is slow on more."""
    sd = _sounddevice()
    device = int(name) if name and name.isdecimal() else name
    try:
        info = sd.query_devices(device, kind)
        rate, most = round(info["default_samplerate"]), info[f"max_{kind}_channels"]
        stream = sd.InputStream if kind == "input" else sd.OutputStream
        options = {
            "device": device,
            "blocksize": int(rate * LIVE_CHUNK_SECONDS),
            "callback": callback,
        }
        try:  # sound servers offer dozens of channels that are not there
            return stream(rate, channels=min(most, 2), dtype="float32", **options)
        except sd.PortAudioError:
            return stream(rate, channels=most, dtype="float32", **options)
    except (sd.PortAudioError, ValueError) as error:
        which = "the default" if name is None else repr(name)
        cause = " ".join(str(error).split())
        raise DeviceError(
            f"cannot open {which} {kind} device ({cause}); see --list-devices"
        ) from error


class Microphone:
    def __init__(self, device: str | None) -> None:
        self._chunks = queue.Queue[Floats](_BACKLOG_CHUNKS)
        self.stream = _open("input", device, self._capture)
        self.sample_rate, self.channels = (
            round(self.stream.samplerate),
            min(self.stream.channels, 2),
        )
        self.level_db = -100.0
        self.dropped_chunks = 0

    def _capture(self, audio: Floats, *_: object) -> None:
        try:
            self._chunks.put_nowait(audio.copy())
        except queue.Full:
            self.dropped_chunks += 1

    def chunks(self, stop: threading.Event, seconds: float | None) -> Iterator[Floats]:
        left = np.inf if seconds is None else round(seconds * self.sample_rate)
        self.stream.start()
        while left > 0 and not stop.is_set():
            try:
                chunk = self._chunks.get(timeout=_DEAD_SECONDS)
            except queue.Empty:
                return  # unplugged: end the stream, so that what was recorded is saved
            chunk = remix(chunk[: int(min(left, len(chunk)))], self.channels)
            level = 10 * np.log10(np.mean(np.square(chunk)) + 1e-10)
            self.level_db, left = max(float(level), self.level_db - 1), left - len(chunk)
            yield chunk


class Speaker:
    def __init__(self, device: str | None, sample_rate: int, cushion_ms: float) -> None:
        self.stream = _open("output", device, self._fill)
        self._rate: int = round(self.stream.samplerate)
        self._channels: int = self.stream.channels
        self._resampler = Resampler(sample_rate, self._rate, self._channels)
        cushion = round(cushion_ms / 1000 * self._rate)
        self.buffer = JitterBuffer(
            self._channels, cushion, cushion + int(_LATE_SECONDS * self._rate)
        )

    @property
    def queued_seconds(self) -> float:
        return len(self.buffer) / self._rate

    def _fill(self, out: Floats, *_: object) -> None:
        self.buffer.fill(out)

    def play(self, audio: Floats) -> None:
        self.buffer.put(self._resampler.push(remix(audio, self._channels)))
        if self.stream.stopped:
            self.stream.start()
