"""The codecs to compare, each as a function from speech to (decoded speech, payload bits).

Payloads leave out containers, which would swamp clips of a few seconds.
"""

import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import signal

from ..arrays import CODE_BITS, Floats
from ..bitstream.pcm import pack_pcm, unpack_pcm
from ..dsp.resample import resample
from ..errors import TonewireError
from ..model import Model
from .scores import RATE


@dataclass(frozen=True)
class Contender:
    codec: str
    setting: str
    run: Callable[[Floats], tuple[Floats, int]]


def ours(model: Model, codebooks: int) -> Contender:
    """Through the streaming path, a frame at a time."""
    model.bitrate(codebooks)  # checks the count

    def run(speech: Floats) -> tuple[Floats, int]:
        encoder = model.encoder(codebooks, sample_rate=RATE, channels=1)
        decoder = model.decoder(sample_rate=RATE, channels=1)
        size = round(model.frame_seconds * RATE)
        codes = [encoder.push(speech[at : at + size]) for at in range(0, len(speech), size)]
        codes.append(encoder.flush())
        audio = np.concatenate([*map(decoder.push, codes), decoder.flush()])
        return audio[: len(speech), 0], CODE_BITS * sum(piece.size for piece in codes)

    return Contender(model.name, f"{codebooks} codebooks", run)


def rivals() -> tuple[list[Contender], list[str]]:
    """Those whose tools are installed, and a note for each of the others."""
    found, notes = [], []
    for codec, tools, run, settings in (
        ("Opus", ("opusenc", "opusdec"), _opus, (6, 8, 12)),
        ("Codec 2", ("c2enc", "c2dec"), _codec2, (1.2, 2.4, 3.2)),
    ):
        if all(map(shutil.which, tools)):
            found += [Contender(codec, f"{kbps:g} kbit/s", partial(run, kbps)) for kbps in settings]
        else:
            notes.append(f"{codec} is left out: {' and '.join(tools)} are not installed")
    return found, notes


def _pipe(command: str, data: bytes) -> bytes:
    result = subprocess.run(command.split(), input=data, capture_output=True, check=False)
    if result.returncode:
        raise TonewireError(f"{command} failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout


def _opus(kbps: float, speech: Floats) -> tuple[Floats, int]:
    raw = f"--raw --raw-rate {RATE} --raw-chan 1"
    ogg = _pipe(f"opusenc --quiet --bitrate {kbps} {raw} - -", pack_pcm(speech, "s16le"))
    decoded = unpack_pcm(_pipe(f"opusdec --quiet --rate {RATE} - -", ogg), "s16le", 1)
    at = payload = 0
    while at < len(ogg):  # an Ogg page: 27 bytes, a table of sizes, then the packets
        table = ogg[at + 27 : at + 27 + ogg[at + 26]]
        is_audio = any(ogg[at + 6 : at + 14])  # the header pages stand at position 0
        payload += sum(table) * is_audio
        at += 27 + len(table) + sum(table)
    return _fit(decoded[:, 0], len(speech)), 8 * payload


def _codec2(kbps: float, speech: Floats) -> tuple[Floats, int]:
    mode = round(1000 * kbps)
    bits = _pipe(f"c2enc {mode} - -", pack_pcm(resample(speech[:, None], RATE, 8000), "s16le"))
    decoded = resample(unpack_pcm(_pipe(f"c2dec {mode} - -", bits), "s16le", 1), 8000, RATE)[:, 0]
    # It keeps no phase, so its delay shows only in the envelope.
    ours, true = (np.convolve(np.abs(x), np.hanning(161), "same") for x in (decoded, speech))
    match = signal.correlate(ours - ours.mean(), true - true.mean())[len(true) - 1 :]
    return _fit(decoded[int(match[: RATE // 10].argmax()) :], len(speech)), 8 * len(bits)


def _fit(audio: Floats, samples: int) -> Floats:
    return np.pad(audio[:samples], (0, max(samples - len(audio), 0)))
