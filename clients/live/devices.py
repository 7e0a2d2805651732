"""The microphone and the loudspeaker, through PortAudio."""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...codec import TonewireError
from ...codec.arrays import Floats, remix
from .jitter import Source
from .mixer import Player
from .relay import LIVE_CHUNK_SECONDS

if TYPE_CHECKING:
    from .echo import EchoCanceller

_BACKLOG_SECONDS = 5  # speech that a stalled network has held for longer is no longer live
_DEAD_SECONDS = 5


class DeviceError(TonewireError):
    """An audio device that is missing or fails."""


def _sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise DeviceError(
            "sound devices need PortAudio: apt install libportaudio2, or brew install portaudio"
        ) from error
    return sounddevice


def list_devices() -> str:
    return str(_sounddevice().query_devices()) or "no audio devices"


def _open(kind: str, name: str | None, callback: Any) -> Any:
    """At the device's own rate and channels: forcing others fails on some and is slow on more."""
    sounddevice = _sounddevice()
    device = int(name) if name and name.isdecimal() else name
    try:
        info = sounddevice.query_devices(device, kind)
        rate = round(info["default_samplerate"])
        most_channels = info[f"max_{kind}_channels"]
        stream = sounddevice.InputStream if kind == "input" else sounddevice.OutputStream
        options = {
            "device": device,
            "dtype": "float32",
            "latency": "low",  # the library's default is "high", 100 ms and more on some systems
            "blocksize": int(rate * LIVE_CHUNK_SECONDS),
            "callback": callback,
        }
        try:  # sound servers offer dozens of channels that are not there
            return stream(rate, channels=min(most_channels, 2), **options)
        except sounddevice.PortAudioError:
            return stream(rate, channels=most_channels, **options)
    except (sounddevice.PortAudioError, ValueError) as error:
        which = "the default" if name is None else repr(name)
        cause = " ".join(str(error).split())
        raise DeviceError(
            f"cannot open {which} {kind} device ({cause}); see `tonewire mic --list-devices`"
        ) from error


class Speaker(Player):
    """Plays audio of `sample_rate` on a device, which is named as for `Microphone`."""

    def __init__(
        self, device: str | None, sample_rate: int, cushion_ms: float, source: Source = "file"
    ) -> None:
        super().__init__(sample_rate, cushion_ms, source)
        self.echo_tap: Callable[[Floats], None] | None = None
        """Like `tap`, for a microphone in the same room."""
        self.stream = _open("output", device, self.fill)

    def fill(self, out: Floats, *_: object) -> None:
        super().fill(out)
        if self.echo_tap:
            self.echo_tap(out.copy())


class _Played(NamedTuple):
    audio: Floats


class Microphone:
    """`device` is a number, part of a name, or None for the default. Close `stream` when done."""

    def __init__(self, device: str | None, backlog_seconds: float = _BACKLOG_SECONDS) -> None:
        # What was played shares the queue, so a backlog does not shift it against its echo.
        self._chunks = queue.Queue[Floats | _Played](round(backlog_seconds / LIVE_CHUNK_SECONDS))
        self._canceller: EchoCanceller | None = None
        self.stream = _open("input", device, self._capture)
        self.sample_rate: int = round(self.stream.samplerate)
        self.channels: int = min(self.stream.channels, 2)
        self.level_db = -100.0
        self.dropped_chunks = 0

    def clean(self, echo_of: Speaker | None, denoise: bool, is_monitor: bool) -> None:
        """Give mono from now on, through an `EchoCanceller`. That needs the `echo` extra."""
        from .echo import EchoCanceller

        played = (echo_of.sample_rate, echo_of.channels) if echo_of else None
        captured = (self.sample_rate, self.stream.channels)
        self._canceller = EchoCanceller(captured, played, denoise, is_monitor)
        self.channels = 1
        if echo_of:
            self._chunks.maxsize *= 2
            echo_of.echo_tap = self._note_played

    def chunks(self, stop: threading.Event, seconds: float | None) -> Iterator[Floats]:
        """Yield [samples, channels] every 20 ms, until `stop` is set or `seconds` are over."""
        left = np.inf if seconds is None else round(seconds * self.sample_rate)
        self.stream.start()
        while left > 0 and not stop.is_set():
            if (chunk := self._next_chunk()) is None:
                return  # unplugged: end the stream, so that what was recorded is saved
            chunk = remix(chunk[: int(min(left, len(chunk)))], self.channels)
            level_db = 10 * np.log10(np.mean(np.square(chunk)) + 1e-10)
            self.level_db = max(float(level_db), self.level_db - 1)
            left -= len(chunk)
            yield chunk

    def _next_chunk(self) -> Floats | None:
        """None if the device has given nothing for some seconds, whatever was played meanwhile."""
        with suppress(queue.Empty):
            for _ in range(round(_DEAD_SECONDS / LIVE_CHUNK_SECONDS)):
                item = self._chunks.get(timeout=_DEAD_SECONDS)
                if not isinstance(item, _Played):
                    return self._canceller.clean(item) if self._canceller else item
                if self._canceller:
                    self._canceller.hear(item.audio)
        return None

    def _capture(self, audio: Floats, *_: object) -> None:
        try:
            self._chunks.put_nowait(audio.copy())
        except queue.Full:
            self.dropped_chunks += 1

    def _note_played(self, audio: Floats) -> None:
        with suppress(queue.Full):
            self._chunks.put_nowait(_Played(audio))
