"""`play`."""

import queue
import threading
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from ...codec import TonewireError
from ...codec.arrays import Floats
from ...codec.files import ModelFinder
from ...codec.files.decode import open_decoded
from ...codec.files.playback import DecodeSettings
from . import options
from .console import FileProgress
from .files import Duration, Salvage, Start

if TYPE_CHECKING:
    from ..devices import Speaker

_CUSHION_MS = 100
_PIECE_SECONDS = 0.05
_AHEAD_SECONDS = 0.35  # of the speaker, whose buffer skips a backlog of 0.5 s
_DECODED_PIECES = 100
_DEAD_SECONDS = 5


def play(
    file: Annotated[Path, Argument(readable=False, help="A .twr or .npy file, or -.")],
    start: Start = 0,
    duration: Duration = None,
    salvage: Salvage = False,
    output_device: options.AudioDevice = None,
    *,
    runtime: options.ModelOptions,
) -> None:
    """Decode to the loudspeaker."""
    from .. import devices

    finder = ModelFinder(**asdict(runtime))
    settings = DecodeSettings(salvage, start, duration)
    with FileProgress() as bar, open_decoded(file, finder, settings, bar) as audio:
        speaker = devices.Speaker(output_device, audio.sample_rate, _CUSHION_MS)
        with closing(speaker.stream):
            _play(audio.blocks, round(_PIECE_SECONDS * audio.sample_rate), speaker)


def _play(blocks: Iterable[Floats], piece_samples: int, speaker: "Speaker") -> None:
    """Decode here, a few seconds ahead of a thread that keeps the speaker's short buffer full."""
    from ..devices import DeviceError

    pieces = queue.Queue[Floats | None](_DECODED_PIECES)
    stop = threading.Event()
    failures: list[TonewireError] = []

    def wait_for_speaker(seconds: float) -> None:
        deadline = time.monotonic() + _DEAD_SECONDS
        while speaker.queued_seconds > seconds and not stop.wait(_PIECE_SECONDS / 2):
            if time.monotonic() > deadline:
                raise DeviceError("the output device has stopped playing")

    def feed() -> None:
        while (piece := pieces.get()) is not None:
            try:
                wait_for_speaker(_AHEAD_SECONDS)
                if not stop.is_set():
                    speaker.play(piece)
            except Exception as error:  # the queue must go on emptying, or decoding would wait
                failures.append(DeviceError(str(error)))
                stop.set()

    feeder = threading.Thread(target=feed, daemon=True)
    feeder.start()
    try:
        for block in blocks:
            for at in range(0, len(block), piece_samples):
                pieces.put(block[at : at + piece_samples])
            if failures:
                break
        pieces.put(None)
        feeder.join()
        wait_for_speaker(0)
    finally:
        stop.set()
        if feeder.is_alive():
            pieces.put(None)
            feeder.join()
    if failures:
        raise failures[0]
    time.sleep(speaker.stream.latency + _PIECE_SECONDS)
