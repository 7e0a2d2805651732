"""`mic`."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...codec import FileError, TonewireError
from ...codec.arrays import Codes, Floats
from ...codec.bitstream.packets import Packet
from ...codec.files.audio_out import audio_format, write_audio
from ...codec.files.encode import code_format
from ...codec.files.streams import PIPE, check_target
from ..conversation import DEFAULT_URL, Audio, StreamConfig
from . import options
from .console import say
from .live import summary

if TYPE_CHECKING:
    from ..devices import Microphone, Speaker
    from ..relay import Relay


def mic(
    url: options.Url = DEFAULT_URL,
    codebooks: options.Codebooks = None,
    list_devices: Annotated[bool, Option("--list-devices", help="List them and exit.")] = False,
    input_device: Annotated[str | None, Option(help="A number or part of a name.")] = None,
    output_device: Annotated[str | None, Option(help="A number or part of a name.")] = None,
    playback: Annotated[bool, Option(help="Play the decoded audio.")] = True,
    buffer_ms: Annotated[float, Option(min=0, max=5000, help="The jitter buffer's cushion.")] = 60,
    seconds: Annotated[float | None, Option(min=0, max=1e9, help="Default: until Ctrl-C.")] = None,
    save_audio: Annotated[Path | None, Option(help="Keep the decoded audio here.")] = None,
    save_codes: Annotated[Path | None, Option(help="Keep the codes here (.twr, .npy).")] = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    force: options.Force = False,
) -> None:
    """Send the microphone through a server and play it back."""
    from .. import devices
    from ..client import Client
    from ..relay import Relay

    if list_devices:
        print(devices.list_devices())
        return
    if save_audio:
        audio_format(save_audio)
    if save_codes:
        code_format(save_codes, None)
    for target in filter(None, (save_audio, save_codes)):
        check_target(target, PIPE, force)
        if not target.parent.is_dir():  # find out now, not after the talking
            raise FileError(f"{target}: there is no folder {target.parent}")

    with ExitStack() as stack:
        microphone, speaker, stop = devices.Microphone(input_device), None, threading.Event()
        stack.enter_context(closing(microphone.stream))
        rate, channels = microphone.sample_rate, microphone.channels
        if playback:
            speaker = devices.Speaker(output_device, rate, buffer_ms)
            stack.enter_context(closing(speaker.stream))
        config = StreamConfig(sample_rate=rate, channels=channels, codebooks=codebooks, token=token)
        client = stack.enter_context(Client(url, config, ca_file=ca_file))
        _stop_on_signal(stop)
        hint = "Wear headphones, or the speaker will feed back. " if playback else ""
        say(f"{hint}Listening at {rate} Hz through {client.ready.model}; Ctrl-C stops.")
        _Call(Relay(client, microphone.chunks(stop, seconds)), microphone, speaker).run(
            save_audio, save_codes
        )


def _stop_on_signal(stop: threading.Event) -> None:
    """The first Ctrl-C ends the stream properly, so that files are saved. A second aborts."""

    def handle(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.default_int_handler)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


class _Call:
    """Plays a microphone's relay, shows its state, and keeps what was asked for."""

    def __init__(self, relay: "Relay", microphone: "Microphone", speaker: "Speaker | None") -> None:
        self._relay, self._microphone, self._speaker = relay, microphone, speaker
        self._codes: list[Codes] = []
        self._failure: TonewireError | None = None

    def run(self, save_audio: Path | None, save_codes: Path | None) -> None:
        relay, audio = self._relay, self._audio(keep_codes=save_codes is not None)
        if save_audio:
            write_audio(save_audio, audio, relay.ready.sample_rate, relay.ready.channels)
        for _ in audio:
            pass
        if save_codes:
            relay.save_codes(save_codes, self._codes)
        if sys.stderr.isatty():
            print(file=sys.stderr)
        if self._failure:
            raise self._failure
        for line in (*summary(relay, timed=True), f"playback  {self._glitches()}"):
            say(line)

    def _audio(self, keep_codes: bool) -> Iterator[Floats]:
        try:
            for event in self._relay:
                if isinstance(event, Packet) and keep_codes:
                    self._codes.append(event.codes)
                elif isinstance(event, Audio):
                    if self._speaker:
                        self._speaker.play(event.samples)
                    self._show()
                    yield event.samples
        except TonewireError as error:  # speech cannot be recorded again: save it, then fail
            self._failure = error

    def _glitches(self) -> str:
        underruns = self._speaker.buffer.underruns if self._speaker else 0
        dropped = self._microphone.dropped_chunks
        return f"{underruns} underruns" + (f", {dropped} chunks dropped" if dropped else "")

    def _show(self) -> None:
        if not sys.stderr.isatty() or not (frames := self._relay.stopwatch.frames):
            return
        level, last = self._microphone.level_db, frames[-1]
        meter = "#" * min(max(round((level + 60) / 4), 0), 15)
        print(
            f"\r[{meter:<15}] {level:4.0f} dB  {self._relay.wire_bitrate / 1000:.1f} kbit/s  "
            f"latency {last.framing_ms:.0f}+{last.reply_ms:.0f} ms  {self._glitches()}\x1b[K",
            end="",
            file=sys.stderr,
            flush=True,
        )
