"""What the commands that talk to a server share."""

import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ...codec import FileError, InputError, Model
from ...codec.arrays import CODE_BITS
from ...codec.files import ModelFinder
from ...codec.system.paths import PIPE, check_target
from ...codec.wire import Event, Media, Mode, Publisher, Ready, Reconnected, SpeechEnd
from ...codec.wire.packets import HEADER_BYTES
from ..latency import percentiles
from .console import say

if TYPE_CHECKING:
    from ..relay import Relay


def room_settings(room: str | None, local_codec: bool, otherwise: Mode) -> tuple[Mode, Media]:
    if local_codec and room is None:
        raise InputError("--local-codec is for a --room")
    return otherwise if room is None else "publish", "codes" if local_codec else "pcm"


def local_model(
    ready: Ready,
    name: str | None,
    backend: str | None,
    threads: int | None,
    prior: Path | None = None,
) -> Model:
    """The server's model, loaded here, and warm. As with a file, its name is never a path."""
    finder = ModelFinder(name, backend=backend, threads=threads or 1, prior=prior)
    model = finder.for_header(ready.header())
    model.decode(model.encode([[0.0] * model.channels]))
    return model


def check_recording(target: Path, force: bool) -> None:
    """Find out now, not after the talking."""
    check_target(target, PIPE, force)
    if not target.parent.is_dir():
        raise FileError(f"{target}: there is no folder {target.parent}")


def stop_on_signal(stop: threading.Event) -> None:
    """The first Ctrl-C ends the stream properly, so that files are saved. A second aborts."""

    def handle(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.default_int_handler)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


def tell(event: Event) -> None:
    """Say what a person would want to know of `event`, over any live line."""
    match event:
        case SpeechEnd(frame):
            news = f"speech ended at frame {frame}"
        case Reconnected(lost_seconds):
            news = f"reconnected; {lost_seconds:.2f} s of audio was lost"
        case Publisher(present):
            news = "someone is publishing" if present else "nobody is publishing"
        case _:
            return
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr)
    say(news)


def summary(relay: "Relay", *, timed: bool) -> Iterator[str]:
    ready, frames = relay.ready, relay.stopwatch.frames
    yield f"model     {ready.model} ({ready.fingerprint})"
    yield (
        f"audio     {relay.samples / ready.sample_rate:.2f} s "
        f"in {relay.frames} frames of {1000 * ready.frame_seconds:g} ms"
    )
    plain = ready.codebooks * CODE_BITS / ready.frame_seconds
    coded = relay.wire_bitrate - 8 * HEADER_BYTES / ready.frame_seconds
    saving = f"{coded:.0f} entropy-coded ({1 - coded / plain:.0%} saved), "
    yield (
        f"bitrate   {plain:.0f} bit/s of codes, {saving if ready.entropy and relay.frames else ''}"
        f"{relay.wire_bitrate:.0f} with message headers"
    )
    if relay.concealed_frames:
        yield f"concealed {relay.concealed_frames} frames"
    if relay.lost_seconds is not None:
        yield f"lost      {relay.lost_seconds:.2f} s while reconnecting"
    if timed and frames:
        reply = percentiles([frame.reply_ms for frame in frames])
        yield (
            f"latency   {max(frame.framing_ms for frame in frames):.0f} ms of framing, then "
            f"{reply['p50']:.1f} ms to the server and back (p50; p99 {reply['p99']:.1f})"
        )
