"""`mic`."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...codec import InputError, TonewireError
from ...codec.arrays import Codes, Floats
from ...codec.audio.writing import audio_format, write_audio
from ...codec.files.formats.code_files import code_format
from ...codec.wire import Audio, Done, Packet
from . import options
from .console import say
from .live_options import (
    EchoOptions,
    LocalModelOptions,
    SendingOptions,
    ServerOptions,
    check_recording,
    stop_on_signal,
)
from .live_reports import LiveLine, announce, level_meter, summary, tell, watching

if TYPE_CHECKING:
    from ..live.devices import Microphone, Speaker
    from ..live.relay import Relay


def mic(
    list_devices: Annotated[bool, Option("--list-devices", help="List them and exit.")] = False,
    input_device: options.AudioDevice = None,
    output_device: options.AudioDevice = None,
    playback: options.Playback = True,
    buffer_ms: options.BufferMs = 60,
    seconds: options.Seconds = None,
    reconnect: options.Reconnect = 30,
    save_audio: Annotated[Path | None, Option(help="Keep the decoded audio here.")] = None,
    save_codes: Annotated[Path | None, Option(help="Keep the codes here (.twr, .npy).")] = None,
    force: options.Force = False,
    *,
    server: ServerOptions,
    sending: SendingOptions,
    local: LocalModelOptions,
    echo: EchoOptions,
) -> None:
    """Send the microphone through a server and play it back, or publish it to a room."""
    from ..live import devices
    from ..live.relay import Relay

    if list_devices:
        print(devices.list_devices())
        return
    if sending.room is not None and save_audio:
        raise InputError("a room sends its publisher no audio; save it with `listen`")
    if save_audio:
        audio_format(save_audio)
    if save_codes:
        code_format(save_codes, None)
    for target in filter(None, (save_audio, save_codes)):
        check_recording(target, force)

    with ExitStack() as stack:
        microphone = devices.Microphone(input_device)
        stack.enter_context(closing(microphone.stream))
        rate = microphone.sample_rate
        speaker = None
        if playback and sending.room is None:
            speaker = devices.Speaker(output_device, rate, buffer_ms, "live")
            stack.enter_context(closing(speaker.stream))
        hint = echo.apply(microphone, speaker, is_monitor=True)
        settings = sending.settings(wants_audio=True)
        settings |= {"sample_rate": rate, "channels": microphone.channels}
        client = stack.enter_context(server.client(local.prior, reconnect, **settings))
        codec = sending.codec(client, local)
        stop = threading.Event()
        stop_on_signal(stop)
        say(f"{hint}Listening at {rate} Hz through {client.ready.model}; Ctrl-C stops.")
        stack.enter_context(watching(client, stop))
        relay = Relay(client, microphone.chunks(stop, seconds), codec, tell)
        _Monitor(relay, microphone, speaker).run(save_audio, save_codes, force)


class _Monitor:
    """Plays a microphone's relay, shows its state, and keeps what was asked for."""

    def __init__(self, relay: "Relay", microphone: "Microphone", speaker: "Speaker | None") -> None:
        self._relay = relay
        self._microphone = microphone
        self._speaker = speaker
        self._line = LiveLine(relay.client)
        self._codes: list[Codes] = []
        self._failure: TonewireError | None = None

    def run(self, save_audio: Path | None, save_codes: Path | None, force: bool) -> None:
        relay = self._relay
        audio = self._audio(keep_codes=save_codes is not None)
        if save_audio:
            write_audio(
                save_audio, audio, relay.ready.sample_rate, relay.ready.channels, force=force
            )
        for _ in audio:
            pass
        if save_codes:
            relay.save_codes(save_codes, self._codes, force)
        if self._failure:
            raise self._failure
        for line in (*summary(relay, timed=True), f"playback  {self._glitches()}"):
            announce(line)

    def _audio(self, keep_codes: bool) -> Iterator[Floats]:
        try:
            for event in self._relay:
                if isinstance(event, Packet):
                    if keep_codes:
                        self._codes.append(event.codes)
                    self._show()
                elif isinstance(event, Audio):
                    if self._speaker:
                        self._speaker.play(event.samples)
                    yield event.samples
                elif isinstance(event, Done) and self._speaker:
                    self._speaker.pause()
        except TonewireError as error:  # speech cannot be recorded again: save it, then fail
            self._failure = error

    def _glitches(self) -> str:
        underruns = self._speaker.underruns if self._speaker else 0
        dropped = self._microphone.dropped_chunks
        return f"{underruns} underruns" + (f", {dropped} chunks dropped" if dropped else "")

    def _show(self) -> None:
        parts = [level_meter(self._microphone.level_db)]
        if frames := self._relay.stopwatch.frames:
            parts.append(f"{frames[-1].framing_ms:.0f}+{frames[-1].reply_ms:.0f} ms")
        self._line.show("  ".join([*parts, self._glitches()]))
