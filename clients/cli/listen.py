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
from ...codec.wire import Audio, Event, Publisher
from ..conversation import DEFAULT_URL, StreamConfig
from . import options
from .calls import check_recording, local_model, room_settings, stop_on_signal, tell
from .console import say

if TYPE_CHECKING:
    from ..client import Client
    from ..devices import Speaker


def listen(
    room: Annotated[str, Option(help="The room's name.")],
    url: options.Url = DEFAULT_URL,
    local_codec: options.LocalCodec = False,
    output_device: options.AudioDevice = None,
    playback: options.Playback = True,
    buffer_ms: options.BufferMs = 100,
    seconds: options.Seconds = None,
    once: Annotated[bool, Option("--once", help="Stop when a publisher leaves.")] = False,
    save_audio: Annotated[
        Path | None, Option("--save-audio", "--output", "-o", help="Keep the audio here.")
    ] = None,
    reconnect: options.Reconnect = 30,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    force: options.Force = False,
    model: options.LocalModel = None,
    backend: options.Backend = None,
    threads: options.Threads = None,
    prior: options.Prior = None,
) -> None:
    """Play what is said in a room."""
    from .. import devices
    from ..client import Client
    from ..local_codec import decode_locally

    if save_audio:
        audio_format(save_audio)
        check_recording(save_audio, force)
    _, media = room_settings(room, local_codec, "listen")
    config = StreamConfig(mode="listen", room=room, media=media, token=token)
    with ExitStack() as stack:
        client = Client(url, config, ca_file=ca_file, reconnect_seconds=reconnect)
        ready = stack.enter_context(client).ready
        rate, channels, speaker = ready.sample_rate, ready.channels, None
        events: Iterable[Event] = client
        if local_codec:
            chosen = local_model(ready, model, backend, threads, prior)
            events = decode_locally(client, chosen, rate, channels)
        if playback:
            speaker = devices.Speaker(output_device, rate, buffer_ms)
            stack.enter_context(closing(speaker.stream))
        hearing = _Hearing(client, speaker, seconds, once)
        say(f"Listening to {room} through {ready.model}; Ctrl-C stops.")
        audio = hearing.audio(events)
        if save_audio:
            write_audio(save_audio, audio, rate, channels)
        for _ in audio:
            pass
        hearing.finish()


class _Hearing:
    def __init__(
        self, client: "Client", speaker: "Speaker | None", seconds: float | None, once: bool
    ) -> None:
        self._client, self._speaker, self._once = client, speaker, once
        self._stop, self._samples = threading.Event(), 0
        self._failure: TonewireError | None = None
        stop_on_signal(self._stop)
        threading.Thread(target=self._end_after, args=(seconds,), daemon=True).start()

    def audio(self, events: Iterable[Event]) -> Iterator[Floats]:
        try:
            for event in events:
                tell(event)
                if event == Publisher(present=False) and self._once and self._samples:
                    self._stop.set()
                elif isinstance(event, Audio):
                    self._samples += len(event.samples)
                    if self._speaker:
                        self._speaker.play(event.samples)
                    yield event.samples
        except TonewireError as error:  # save what was heard, then fail
            self._failure = error

    def finish(self) -> None:
        if self._failure:
            raise self._failure
        underruns = ""
        if self._speaker:
            underruns = f", {self._speaker.buffer.underruns} underruns"
            time.sleep(self._speaker.queued_seconds)
        say(f"heard {self._samples / self._client.ready.sample_rate:.2f} s{underruns}")

    def _end_after(self, seconds: float | None) -> None:
        self._stop.wait(seconds)
        self._client.end()
