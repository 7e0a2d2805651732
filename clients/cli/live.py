"""`demo` and `stream`: a recording through a server."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...assets import SPEECH_CLIP
from ...codec import InputError, load_prior
from ...codec.audio.reading import open_audio
from ...codec.audio.writing import audio_format
from ...codec.system.paths import PIPE, check_target
from ..conversation import DEFAULT_URL, StreamConfig
from . import options
from .calls import local_model, room_settings, summary, tell
from .console import printable, say


def demo(
    output: Annotated[Path, Option("--output", "-o")] = Path("tonewire-demo.wav"),
    force: options.Force = False,
    *,
    runtime: options.ModelOptions,
) -> None:
    """Stream the bundled speech through a server of its own."""
    from ...server import serve_in_background
    from ..client import Client
    from ..relay import Relay, paced

    audio_format(output)
    check_target(output, SPEECH_CLIP, force)
    chosen = runtime.with_default_threads(1).load(or_mini=True)
    with serve_in_background(chosen) as server, open_audio(SPEECH_CLIP) as clip:
        say(f"streaming speech in real time through {server.url}")
        if not (entropy := chosen.prior is not None):
            say(f"note: {chosen.name} has no prior, so nothing is entropy-coded; see --prior")
        config = StreamConfig(sample_rate=clip.sample_rate, channels=clip.channels, entropy=entropy)
        with Client(server.url, config, prior=chosen.prior) as client:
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
    room: options.Room = None,
    local_codec: options.LocalCodec = False,
    entropy: options.Entropy = False,
    speech_end: options.SpeechEnd = False,
    loss: options.Loss = 0,
    burst: options.Burst = 1,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    force: options.Force = False,
    model: options.LocalModel = None,
    backend: options.Backend = None,
    threads: options.Threads = None,
    prior: options.Prior = None,
) -> None:
    """Send a file through a server, or publish it to a room."""
    from ..client import Client
    from ..relay import Relay, holds_codes, paced

    default = PIPE if file == PIPE else file.with_suffix(".streamed.wav")
    target = output or (default if room is None else None)
    wants_audio = target is not None and not holds_codes(target)
    mode, media = room_settings(room, local_codec, "roundtrip" if wants_audio else "encode")
    if wants_audio and room is not None:
        raise InputError("a room sends its publisher no audio; save it with `listen`")
    with open_audio(file) as source:
        if target and wants_audio:
            audio_format(target)
        if target:
            check_target(target, file, force)
        config = StreamConfig(
            mode=mode,
            room=room,
            media=media,
            sample_rate=source.sample_rate,
            channels=source.channels,
            format="f32le",
            codebooks=codebooks,
            token=token,
            entropy=entropy,
            speech_end=speech_end,
            loss=loss,
            burst=burst,
        )
        given = load_prior(prior) if prior else None
        with Client(url, config, ca_file=ca_file, prior=given) as client:
            chosen = local_model(client.ready, model, backend, threads) if local_codec else None
            live = realtime or room is not None
            blocks = paced(source.blocks, source.sample_rate) if live else source.blocks
            relay = Relay(client, blocks, chosen, tell)
            if target:
                relay.save(target)
            for _ in relay:
                pass
    for line in (*summary(relay, timed=realtime), *([f"wrote     {target}"] if target else [])):
        say(line)
