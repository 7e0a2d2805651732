"""`mic`."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...codec import InputError, TonewireError, load_prior
from ...codec.arrays import Codes, Floats
from ...codec.audio.writing import audio_format, write_audio
from ...codec.files.encode import code_format
from ...codec.wire import Audio
from ...codec.wire.packets import Packet
from ..conversation import DEFAULT_URL, StreamConfig
from . import options
from .calls import check_recording, local_model, room_settings, stop_on_signal, summary, tell
from .console import say

if TYPE_CHECKING:
    from ..devices import Microphone, Speaker
    from ..relay import Relay


def mic(
    url: options.Url = DEFAULT_URL,
    codebooks: options.Codebooks = None,
    list_devices: Annotated[bool, Option("--list-devices", help="List them and exit.")] = False,
    input_device: options.AudioDevice = None,
    output_device: options.AudioDevice = None,
    playback: options.Playback = True,
    buffer_ms: options.BufferMs = 60,
    seconds: options.Seconds = None,
    room: options.Room = None,
    local_codec: options.LocalCodec = False,
    entropy: options.Entropy = False,
    speech_end: options.SpeechEnd = False,
    loss: options.Loss = 0,
    burst: options.Burst = 1,
    reconnect: options.Reconnect = 30,
    save_audio: Annotated[Path | None, Option(help="Keep the decoded audio here.")] = None,
    save_codes: Annotated[Path | None, Option(help="Keep the codes here (.twr, .npy).")] = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    force: options.Force = False,
    model: options.LocalModel = None,
    backend: options.Backend = None,
    threads: options.Threads = None,
    prior: options.Prior = None,
) -> None:
    """Send the microphone through a server and play it back, or publish it to a room."""
    from .. import devices
    from ..client import Client
    from ..relay import Relay

    if list_devices:
        print(devices.list_devices())
        return
    mode, media = room_settings(room, local_codec, "roundtrip")
    if room is not None and save_audio:
        raise InputError("a room sends its publisher no audio; save it with `listen`")
    playback = playback and room is None
    if save_audio:
        audio_format(save_audio)
    if save_codes:
        code_format(save_codes, None)
    for target in filter(None, (save_audio, save_codes)):
        check_recording(target, force)

    with ExitStack() as stack:
        microphone, speaker, stop = devices.Microphone(input_device), None, threading.Event()
        stack.enter_context(closing(microphone.stream))
        rate, channels = microphone.sample_rate, microphone.channels
        if playback:
            speaker = devices.Speaker(output_device, rate, buffer_ms)
            stack.enter_context(closing(speaker.stream))
        config = StreamConfig(
            mode=mode,
            room=room,
            media=media,
            sample_rate=rate,
            channels=channels,
            codebooks=codebooks,
            token=token,
            entropy=entropy,
            speech_end=speech_end,
            loss=loss,
            burst=burst,
        )
        given = load_prior(prior) if prior else None
        client = Client(url, config, ca_file=ca_file, prior=given, reconnect_seconds=reconnect)
        stack.enter_context(client)
        chosen = local_model(client.ready, model, backend, threads) if local_codec else None
        stop_on_signal(stop)
        hint = "Wear headphones, or the speaker will feed back. " if playback else ""
        say(f"{hint}Listening at {rate} Hz through {client.ready.model}; Ctrl-C stops.")
        relay = Relay(client, microphone.chunks(stop, seconds), chosen, tell)
        _Call(relay, microphone, speaker).run(save_audio, save_codes)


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
                if isinstance(event, Packet):
                    self._codes += [event.codes] * keep_codes
                    self._show()
                elif isinstance(event, Audio):
                    if self._speaker:
                        self._speaker.play(event.samples)
                    yield event.samples
        except TonewireError as error:  # speech cannot be recorded again: save it, then fail
            self._failure = error

    def _glitches(self) -> str:
        underruns = self._speaker.buffer.underruns if self._speaker else 0
        dropped = self._microphone.dropped_chunks
        return f"{underruns} underruns" + (f", {dropped} chunks dropped" if dropped else "")

    def _show(self) -> None:
        if not sys.stderr.isatty():
            return
        level, frames = self._microphone.level_db, self._relay.stopwatch.frames
        latency = (
            f"latency {frames[-1].framing_ms:.0f}+{frames[-1].reply_ms:.0f} ms  " if frames else ""
        )
        meter = "#" * min(max(round((level + 60) / 4), 0), 15)
        print(
            f"\r[{meter:<15}] {level:4.0f} dB  {self._relay.wire_bitrate / 1000:.1f} kbit/s  "
            f"{latency}{self._glitches()}\x1b[K",
            end="",
            file=sys.stderr,
            flush=True,
        )
