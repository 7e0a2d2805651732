"""`stream` for a `.twr` file or an array of tokens, whose codes are sent as they are."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...codec import InputError
from ...codec.arrays import Codes, Floats, check_range
from ...codec.audio.writing import write_audio
from ...codec.files import ModelFinder
from ...codec.files.formats.array_file import ArrayFile, starts_as_array
from ...codec.files.formats.twr_file import TwrFile
from ...codec.system.paths import open_input
from ...codec.wire import SAMPLE_RATES, Audio, Done, Ready
from ..live.relay import exchange, holds_codes
from .console import say
from .live_options import SendingOptions, ServerOptions
from .live_reports import code_bitrate, network_line, tell


def stream_codes(
    file: Path,
    target: Path | None,
    force: bool,
    server: ServerOptions,
    sending: SendingOptions,
    prior: str | None,
    model: str | None = None,
) -> None:
    """Have the server decode `file` to `target`, or with a room publish it, which paces it.

    `model` is for an array that records none.
    """
    if target and holds_codes(target):
        raise InputError(f"{file} holds codes already; `tonewire encode` converts it")
    with open_input(file) as opened:
        source: TwrFile | ArrayFile
        if starts_as_array(opened):
            source = ArrayFile(opened, ModelFinder(model), sending.codebooks)
        else:
            source = TwrFile(opened, ModelFinder(prior=prior))
        header = source.header
        wanted = header.codebooks if sending.codebooks is None else sending.codebooks
        codebooks = check_range("codebooks", wanted, 1, header.codebooks)
        lowest, highest = SAMPLE_RATES
        settings: dict[str, Any] = sending.settings(wants_audio=True) | {
            "mode": "decode" if sending.room is None else "publish",
            "media": "pcm" if sending.room is None else "codes",
            "fingerprint": header.fingerprint,
            "sample_rate": min(max(header.sample_rate, lowest), highest),
            "channels": min(header.channels, 2),
            "format": "f32le",
            "codebooks": codebooks,
            "loss": sending.loss,
        }
        with server.client(prior, **settings) as client:
            ready = client.ready
            blocks: Iterable[Codes] = (codes[:, :codebooks] for codes in source)
            totals: list[Done] = []

            def audio() -> Iterator[Floats]:
                for event in exchange(client, client.send_codes, blocks):
                    tell(event)
                    if isinstance(event, Audio):
                        yield event.samples
                    elif isinstance(event, Done):
                        totals.append(event)

            if target:
                pieces = _without_padding(audio(), source, ready)
                write_audio(target, pieces, ready.sample_rate, ready.channels, force=force)
            else:
                list(audio())
    seconds = source.samples / header.sample_rate
    say(f"model     {ready.model} ({ready.fingerprint})")
    say(f"audio     {seconds:.2f} s in {totals[0].frames} frames")
    say(f"bitrate   {code_bitrate(ready):.0f} bit/s of codes")
    say(network_line(client, seconds))


def _without_padding(
    pieces: Iterable[Floats], source: TwrFile | ArrayFile, ready: Ready
) -> Iterator[Floats]:
    """A file gives its length only at its end, so the last two frames are held back until then."""
    held = np.empty((0, ready.channels), np.float32)
    most = round(2 * ready.frame_seconds * ready.sample_rate)
    written = 0
    for piece in pieces:
        held = np.concatenate([held, piece])
        yield held[:-most]
        written += len(held[:-most])
        held = held[-most:]
    length = -(-source.samples * ready.sample_rate // source.header.sample_rate)
    yield held[: max(length - written, 0)]
