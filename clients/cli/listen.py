"""`listen`."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...codec import TonewireError
from ...codec.arrays import Floats
from ...codec.audio.writing import audio_format, write_audio
from ...codec.wire import Audio, Cleared, Done, Event, Flushed, Publisher
from . import options
from .console import say
from .live_options import (
    LocalModelOptions,
    ServerOptions,
    check_recording,
    end_on_stop,
    stop_on_signal,
)
from .live_reports import LiveLine, announce, network_line, tell, watching

if TYPE_CHECKING:
    from ..live.devices import Speaker
    from ..protocol.client import Client


def listen(
    room: Annotated[str, Option(help="The room's name.")],
    local_codec: options.LocalCodec = False,
    output_device: options.AudioDevice = None,
    playback: options.Playback = True,
    buffer_ms: options.BufferMs = 100,
    seconds: options.Seconds = None,
    once: Annotated[bool, Option("--once", help="Stop when a publisher leaves.")] = False,
    speech_end: options.SpeechEnd = False,
    save_audio: Annotated[
        Path | None, Option("--save-audio", "--output", "-o", help="Keep the audio here.")
    ] = None,
    reconnect: options.Reconnect = 30,
    force: options.Force = False,
    *,
    server: ServerOptions,
    local: LocalModelOptions,
) -> None:
    """Play what is said in a room."""
    from ..live import devices
    from ..live.local_codec import PacketDecoder, decode_locally

    if save_audio:
        audio_format(save_audio)
        check_recording(save_audio, force)
    media = "codes" if local_codec else "pcm"
    client = server.client(
        None, reconnect, mode="listen", room=room, media=media, speech_end=speech_end
    )
    with ExitStack() as stack:
        ready = stack.enter_context(client).ready
        events: Iterable[Event] = client
        if local_codec:
            decoder = PacketDecoder(local.load(ready), ready.sample_rate, ready.channels)
            events = decode_locally(client, decoder)
        speaker = None
        if playback:
            speaker = devices.Speaker(output_device, ready.sample_rate, buffer_ms, "room")
            stack.enter_context(closing(speaker.stream))
        listening = _Listening(client, speaker, seconds, once)
        say(f"Listening to {room} through {ready.model}; Ctrl-C stops.")
        stack.enter_context(watching(client, listening.stop))
        audio = listening.audio(events)
        if save_audio:
            write_audio(save_audio, audio, ready.sample_rate, ready.channels, force=force)
        for _ in audio:
            pass
        listening.finish()


class _Listening:
    def __init__(
        self, client: "Client", speaker: "Speaker | None", seconds: float | None, once: bool
    ) -> None:
        self._client = client
        self._speaker = speaker
        self._once = once
        self._line = LiveLine(client)
        self.stop = threading.Event()
        self._seconds = 0.0
        self._failure: TonewireError | None = None
        stop_on_signal(self.stop)
        end_on_stop(client, self.stop, seconds)

    def audio(self, events: Iterable[Event]) -> Iterator[Floats]:
        try:
            for event in events:
                tell(event)
                if self._speaker:
                    _play(self._speaker, event)
                if event == Publisher(present=False) and self._once and self._seconds:
                    self.stop.set()
                elif isinstance(event, Audio):
                    self._seconds += len(event.samples) / self._client.ready.sample_rate
                    self._line.show(f"{self._seconds:.0f} s")
                    yield event.samples
        except TonewireError as error:  # save what was heard, then fail
            self._failure = error

    def finish(self) -> None:
        if self._failure:
            raise self._failure
        underruns = ""
        if self._speaker:
            underruns = f", {self._speaker.underruns} underruns"
            time.sleep(self._speaker.queued_seconds)
        announce(f"heard {self._seconds:.2f} s{underruns}")
        say(network_line(self._client, self._seconds))


def _play(speaker: "Speaker", event: Event) -> None:
    match event:
        case Audio(samples):
            speaker.play(samples)
        case Cleared():
            speaker.clear()
        case Flushed() | Publisher() | Done():
            speaker.pause()
