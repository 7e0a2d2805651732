"""`demo` and `stream`: a recording through a server."""

import shlex
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...assets import SPEECH_CLIP
from ...codec import InputError, TonewireError
from ...codec.audio.reading import open_audio
from ...codec.audio.writing import audio_format
from ...codec.files.formats.array_file import is_array
from ...codec.files.formats.twr_file import is_twr
from ...codec.system.paths import PIPE, check_target
from ...codec.wire import StreamConfig
from . import options
from .console import printable, say
from .live_options import LocalModelOptions, SendingOptions, ServerOptions, live_threads
from .live_reports import summary, tell

_DEMO_OUTPUT = Path("tonewire-demo.wav")
_AFTER_THE_DEMO = """
Listen to both. Then try:
  {command} encode {clip} -o speech.twr --model mini
  {command} serve --model mini    # and open http://127.0.0.1:8765/"""


@dataclass(frozen=True)
class DemoModelOptions(options.LiveModelOptions):
    model: Annotated[
        str | None, Option("--model", "-m", help=f"{options.MODEL_CHOICES} Default: mini.")
    ] = None


def demo(
    output: Annotated[Path, Option("--output", "-o", help="Where the result goes.")] = _DEMO_OUTPUT,
    force: options.Force = False,
    *,
    runtime: DemoModelOptions,
) -> None:
    """Send a few seconds of speech through the codec, live, and save what comes back."""
    from ...server import ServerConfig, serve_in_background
    from ..live.relay import Relay, paced
    from ..protocol.client import Client

    audio_format(output)
    force = force or (output == _DEMO_OUTPUT and _is_earlier_demo(output))
    check_target(output, SPEECH_CLIP, force)
    chosen = replace(runtime, model=runtime.model or "mini")
    model = chosen.with_default_threads(live_threads(chosen.backend, chosen.device)).load(
        or_mini=False
    )
    # With no limit on lag, a machine too slow for real time still finishes.
    alone = ServerConfig(port=0, max_streams=1, lag_seconds=float("inf"))
    with serve_in_background(model, alone) as server, open_audio(SPEECH_CLIP) as clip:
        say(f"streaming speech in real time through {server.url}")
        if not (entropy := model.prior is not None):
            say(f"note: {model.name} has no prior, so nothing is entropy-coded; see --prior")
        config = StreamConfig(sample_rate=clip.sample_rate, channels=clip.channels, entropy=entropy)
        with Client(server.url, config, prior=model.prior) as client:
            relay = Relay(client, paced(clip.blocks, clip.sample_rate))
            relay.save(output, force)
    report = [*summary(relay, timed=True), f"original  {SPEECH_CLIP}", f"decoded   {output}"]
    command = "tonewire" if shutil.which("tonewire") else shlex.quote(sys.argv[0])
    report += _AFTER_THE_DEMO.format(command=command, clip=shlex.quote(str(SPEECH_CLIP))).split(
        "\n"
    )
    for line in report:
        print(printable(line), file=sys.stderr if output == PIPE else sys.stdout)


def _is_earlier_demo(path: Path) -> bool:
    """By its format and exact length, so that no recording of the user's is replaced."""
    try:
        with open_audio(path) as found, open_audio(SPEECH_CLIP) as clip:
            return (found.sample_rate, found.samples) == (clip.sample_rate, clip.samples)
    except TonewireError:
        return False


def stream(
    file: Annotated[Path, Argument(readable=False, help="Audio, .twr, a token array, or -.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Audio, or codes (.twr, .npy). Default: NAME.streamed.wav."),
    ] = None,
    realtime: Annotated[
        bool, Option("--realtime", help="Send at a microphone's pace, and measure latency.")
    ] = False,
    channel: Annotated[
        int | None, Option(min=1, help="Send only this channel, counted from 1.")
    ] = None,
    force: options.Force = False,
    *,
    server: ServerOptions,
    sending: SendingOptions,
    local: LocalModelOptions,
) -> None:
    """Send a file through a server, or publish it to a room."""
    from ..live.relay import Relay, holds_codes, paced
    from .stream_codes import stream_codes

    default = PIPE if file == PIPE else file.parent / f"{file.stem}.streamed.wav"
    target = output or (default if sending.room is None else None)
    wants_audio = target is not None and not holds_codes(target)
    if wants_audio and sending.room is not None:
        raise InputError("a room sends its publisher no audio; save it with `listen`")
    if is_twr(file) or is_array(file):
        if channel:
            raise InputError(f"{file} holds codes, and --channel is for audio")
        _check_output(target, file, force)
        stream_codes(file, target, force, server, sending, local.prior, local.model)
    else:
        with open_audio(file, on_note=note, channel=channel, keep_channels=2) as source:
            _check_output(target, file, force)
            layout = {"sample_rate": source.sample_rate, "channels": source.channels}
            settings = sending.settings(wants_audio) | layout
            with server.client(local.prior, format="f32le", **settings) as client:
                is_live = realtime or sending.room is not None
                blocks = paced(source.blocks, source.sample_rate) if is_live else source.blocks
                relay = Relay(client, blocks, sending.codec(client, local), tell)
                if target:
                    relay.save(target, force)
                for _ in relay:
                    pass
        for line in summary(relay, timed=realtime):
            say(line)
    if target:
        say(f"wrote     {target}")


def _check_output(target: Path | None, source: Path, force: bool) -> None:
    from ..live.relay import holds_codes

    if target:
        if not holds_codes(target):
            audio_format(target)
        check_target(target, source, force)


def note(text: str) -> None:
    say(f"note: {text}")
