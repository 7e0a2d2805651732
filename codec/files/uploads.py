"""Files that a server was sent. Nothing in them can name another file, or a model.

An upload is checked to its end before the slow work begins.
"""

import json
import re
from pathlib import Path

from ..audio.reading import audio_in, in_memory
from ..audio.source import AudioSource
from ..bitstream.signatures import FRAMES_BYTES, Kind, identify, identify_audio
from ..errors import FormatError, InputError
from ..model import Model
from .decode import write_sound
from .decoding import DecodeSettings, Decoding
from .encode import EncodeSettings, Encoding, note_tags_left_out
from .formats.arrays import Axes
from .formats.code_files import code_kind, joined, write_twr
from .formats.rows import write_json_line
from .formats.tokens import CODES_FIELD, Tokens
from .model_lookup import ModelFinder
from .observer import Observer

_NAME = "the upload"
_MAX_VALUES_A_SECOND = 2 * 48_000  # denser audio counts as so much longer
_BARE_SAMPLES = re.compile(r"audio/(l8|l16|l24|pcm[au]?|basic|x-raw)\b", re.IGNORECASE)
_BASE64 = re.compile(rb"data:|[A-Za-z0-9+/\r\n]{76}")


class TooLongError(InputError):
    """A recording that is past the limit."""


def encode_upload(
    model: Model,
    upload: Path,
    output: Path,
    max_seconds: float,
    observer: Observer,
    *,
    codebooks: int,
    as_row: bool,
    media_type: str,
) -> None:
    """An audio file to a `.twr` file, or to a token row in JSON."""
    with upload.open("rb") as file:
        _refuse_other_bodies(file.peek(FRAMES_BYTES), media_type)
        with audio_in(file, None, lambda _: None) as audio:
            samples = 0
            for block in audio.blocks:  # a header's length may be stale, or an estimate
                samples += len(block)
                _check_length(audio, samples, max_seconds)
                observer.progress(upload, 0, None)

    with (
        upload.open("rb") as file,
        audio_in(file, None, observer.note) as audio,
        output.open("wb") as target,
    ):
        codes = Encoding(model, audio, EncodeSettings(codebooks), upload, _NAME, observer)
        if as_row:
            tokens = Tokens.under(codes.header, joined(codes, codebooks), codes.samples())
            write_json_line(target, tokens.record() | {CODES_FIELD: tokens.codes})
        else:
            note_tags_left_out(codes, "twr", EncodeSettings(), _NAME, observer)
            write_twr(target, codes.header, codes, codes.samples, None)


def decode_upload(
    model: Model,
    upload: Path,
    output: Path,
    max_seconds: float,
    observer: Observer,
    *,
    codebooks: int | None,
    format: str,
) -> None:
    """A `.twr` file or a token row to an audio file."""
    settings = DecodeSettings(codebooks=codebooks)
    decoding = Decoding(Path(_NAME), ModelFinder(model), settings, observer)
    data = upload.read_bytes()
    kind = code_kind(in_memory(data))
    if kind == "twr":
        audio = decoding.of_twr(in_memory(data))
    elif kind == "jsonl":
        axes = Axes(codebooks, lambda: model.codebooks, option="?codebooks=")
        audio = decoding.of_tokens(_row_tokens(data, axes))
    else:
        raise FormatError(f"send a .twr file or a JSON row, not {kind}")
    _check_length(audio, audio.samples or 0, max_seconds)
    with output.open("w+b") as target:
        write_sound(audio, output.with_suffix(f".{format}"), decoding, target)


def _refuse_other_bodies(start: bytes, media_type: str) -> None:
    """What clients of other services send in place of a file."""
    if identify_audio(start):
        return
    if _BARE_SAMPLES.match(media_type):
        raise FormatError(
            "the body is PCM with no header; send it as a WAV file, or on a stream's websocket"
        )
    found = identify(start)
    if found and found.kind is Kind.CODES:
        holds = "JSON" if found.name == "jsonl" else found.name
    elif _BASE64.match(start):
        holds = "base64 text"
    else:
        return
    raise FormatError(f"the body is {holds}, not audio; send the audio file's own bytes")


def _row_tokens(data: bytes, axes: Axes) -> Tokens:
    try:
        row = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"not one JSON object ({error})") from error
    if not isinstance(codes := row.get(CODES_FIELD), list):
        raise FormatError(f'the field "{CODES_FIELD}" must hold [frames][codebooks]')
    return Tokens.checked(codes, row, axes, may_be_ours=False)


def _check_length(audio: AudioSource, samples: int, max_seconds: float) -> None:
    most = max_seconds * min(audio.sample_rate, _MAX_VALUES_A_SECOND / audio.channels)
    if samples > most:
        seconds = most / audio.sample_rate
        raise TooLongError(f"the recording is longer than the limit of {seconds:g} s")
