"""`demo` and `stream`: a recording through a server."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ...assets import SPEECH_CLIP
from ...codec.arrays import CODE_BITS
from ...codec.files.audio import open_audio
from ...codec.files.audio_out import audio_format
from ...codec.files.streams import PIPE, check_target
from ..conversation import DEFAULT_URL, StreamConfig
from ..latency import percentiles
from . import options
from .console import printable, say

if TYPE_CHECKING:
    from ..relay import Relay


def demo(
    output: Annotated[Path, Option("--output", "-o")] = Path("tonewire-demo.wav"),
    force: options.Force = False,
    model: options.ModelName = None,
    backend: options.Backend = None,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
) -> None:
    """Stream the bundled speech through a server of its own."""
    from ...server import serve_in_background
    from ..client import Client
    from ..relay import Relay, paced

    audio_format(output)
    check_target(output, SPEECH_CLIP, force)
    chosen = options.choose_model(model, backend, threads or 1, device, precision, or_mini=True)
    with serve_in_background(chosen) as server, open_audio(SPEECH_CLIP) as clip:
        say(f"streaming speech in real time through {server.url}")
        config = StreamConfig(sample_rate=clip.sample_rate, channels=clip.channels)
        with Client(server.url, config) as client:
            relay = Relay(client, paced(clip.blocks, clip.sample_rate))
            relay.save(output)
    for line in (*summary(relay, timed=True), f"original  {SPEECH_CLIP}", f"decoded   {output}"):
        print(printable(line), file=sys.stderr if output == PIPE else sys.stdout)


def stream(
    file: Annotated[Path, Argument(readable=False, help="An audio file, or -.")],
    url: options.Url = DEFAULT_URL,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Audio, or codes (.twr, .npy). Default: NAME.streamed.wav."),
    ] = None,
    codebooks: options.Codebooks = None,
    realtime: Annotated[
        bool, Option("--realtime", help="Send at a microphone's pace, and measure latency.")
    ] = False,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    force: options.Force = False,
) -> None:
    """Send a file through a server."""
    from ..client import Client
    from ..relay import Relay, holds_codes, paced

    with open_audio(file) as source:
        target = output or (PIPE if file == PIPE else file.with_suffix(".streamed.wav"))
        if not holds_codes(target):
            audio_format(target)
        check_target(target, file, force)
        config = StreamConfig(
            mode="encode" if holds_codes(target) else "roundtrip",
            sample_rate=source.sample_rate,
            channels=source.channels,
            format="f32le",
            codebooks=codebooks,
            token=token,
        )
        with Client(url, config, ca_file=ca_file) as client:
            blocks = paced(source.blocks, source.sample_rate) if realtime else source.blocks
            relay = Relay(client, blocks)
            relay.save(target)
    for line in (*summary(relay, timed=realtime), f"wrote     {target}"):
        say(line)


def summary(relay: "Relay", *, timed: bool) -> Iterator[str]:
    ready, frames = relay.ready, relay.stopwatch.frames
    yield f"model     {ready.model} ({ready.fingerprint})"
    yield (
        f"audio     {relay.samples / ready.sample_rate:.2f} s "
        f"in {relay.frames} frames of {1000 * ready.frame_seconds:g} ms"
    )
    yield (
        f"bitrate   {ready.codebooks * CODE_BITS / ready.frame_seconds:.0f} bit/s of codes, "
        f"{relay.wire_bitrate:.0f} with message headers"
    )
    if timed and frames:
        reply = percentiles([frame.reply_ms for frame in frames])
        yield (
            f"latency   {max(frame.framing_ms for frame in frames):.0f} ms of framing, then "
            f"{reply['p50']:.1f} ms to the server and back (p50; p99 {reply['p99']:.1f})"
        )
