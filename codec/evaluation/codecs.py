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

from ..arrays import Floats
from ..bitstream.pcm import pack_pcm, unpack_pcm
from ..dsp.resample import resample
from ..errors import TonewireError
from ..model import Model
from .scores import RATE

_CODEC2_RATE = 8000
_OGG_HEADER_BYTES = 27


@dataclass(frozen=True)
class CodecSetting:
    """One codec at one bitrate."""

    codec: str
    setting: str
    run: Callable[[Floats], tuple[Floats, int]]
    """Takes [samples] at 16 kHz. Returns as many, aligned with them, and the bits spent."""


UNCODED = CodecSetting("Original", "16-bit PCM", lambda speech: (speech, 16 * len(speech)))
"""The clips themselves: the most that a codec could score, and what DNSMOS makes of them."""


def usual_codebooks(model: Model) -> list[int]:
    """The counts worth scoring: 4, 8, 12 and 16 of 16 codebooks, and 8, 16 and 32 of 32."""
    if model.config.level_codes:
        return [*map(int, np.cumsum(model.config.level_codes))]
    if model.codebooks > model.default_codebooks:
        return [model.default_codebooks // 2, model.default_codebooks, model.codebooks]
    return [*range(4, model.codebooks, 4), model.codebooks]


def ours(model: Model, codebooks: int, beam: int = 1) -> CodecSetting:
    """`model` through the streaming path, a frame at a time.

    Raises:
        InputError: The model does not have that many codebooks.
    """
    model.bitrate(codebooks)  # checks the count

    def run(speech: Floats) -> tuple[Floats, int]:
        encoder = model.encoder(codebooks, sample_rate=RATE, channels=1, beam=beam)
        decoder = model.decoder(sample_rate=RATE, channels=1)
        size = round(model.frame_seconds * RATE)
        codes = [encoder.push(speech[at : at + size]) for at in range(0, len(speech), size)]
        codes.append(encoder.flush())
        audio = np.concatenate([*map(decoder.push, codes), decoder.flush()])
        bits = model.code_bits * sum(piece.size for piece in codes)
        return _with_length(audio[:, 0], len(speech)), bits

    setting = f"{codebooks} codebooks" + (f", beam {beam}" if beam > 1 else "")
    return CodecSetting(model.name, setting, run)


def rivals() -> tuple[list[CodecSetting], list[str]]:
    """Opus and Codec 2 where their programs are installed, and a note for each that is not."""
    found = []
    notes = []
    for codec, tools, run, bitrates in (
        ("Opus", ("opusenc", "opusdec"), _opus, (6, 8, 12)),
        ("Codec 2", ("c2enc", "c2dec"), _codec2, (1.2, 2.4, 3.2)),
    ):
        if not all(map(shutil.which, tools)):
            notes.append(f"{codec} is left out: {' and '.join(tools)} are not installed")
            continue
        for kbps in bitrates:
            found.append(CodecSetting(codec, f"{kbps:g} kbit/s", partial(run, kbps)))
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
    return _with_length(decoded[:, 0], len(speech)), 8 * _ogg_audio_bytes(ogg)


def _ogg_audio_bytes(ogg: bytes) -> int:
    """An Ogg page is a header, a table of segment sizes, and then the segments."""
    page = 0
    total = 0
    while page < len(ogg):
        table = page + _OGG_HEADER_BYTES
        sizes = ogg[table : table + ogg[table - 1]]
        granule_position = ogg[page + 6 : page + 14]
        if any(granule_position):  # it is 0 on the pages of Opus's own headers
            total += sum(sizes)
        page = table + len(sizes) + sum(sizes)
    return total


def _codec2(kbps: float, speech: Floats) -> tuple[Floats, int]:
    mode = round(1000 * kbps)
    narrow = resample(speech[:, None], RATE, _CODEC2_RATE)
    payload = _pipe(f"c2enc {mode} - -", pack_pcm(narrow, "s16le"))
    narrow = unpack_pcm(_pipe(f"c2dec {mode} - -", payload), "s16le", 1)
    decoded = resample(narrow, _CODEC2_RATE, RATE)[:, 0]
    return _with_length(decoded[_envelope_delay(speech, decoded) :], len(speech)), 8 * len(payload)


def _envelope_delay(speech: Floats, decoded: Floats) -> int:
    """In samples, up to 100 ms. Codec 2 keeps no phase, so only the envelope shows its delay."""

    def envelope(audio: Floats) -> np.ndarray:
        smooth = np.convolve(np.abs(audio), np.hanning(161), "same")
        return np.asarray(smooth - smooth.mean())

    correlation = signal.correlate(envelope(decoded), envelope(speech))[len(speech) - 1 :]
    return int(correlation[: RATE // 10].argmax())


def _with_length(audio: Floats, samples: int) -> Floats:
    return np.pad(audio[:samples], (0, max(samples - len(audio), 0)))
