"""What a corpus is made of, whatever its layout: rows, and the clips of audio that they name."""

import io
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...arrays import Floats
from ...audio.raw import RawFormat
from ...audio.source import Note
from ...errors import InputError, TonewireError
from ...system.paths import require_regular
from ..formats.rows import AUDIO_FIELD
from ..formats.tokens import CODES_FIELD

REFERENCE_CODES_FIELD = "ref_audio_codes"
ROUNDING_SECONDS = 0.05
UNSURE_CHANNEL = -1
"""A list names a channel by a number, and may count from 0 or from 1."""

_OVERSHOOT_SECONDS = 0.5


@dataclass(frozen=True)
class Span:
    """The part of a recording that a row means."""

    start: float | None
    """None where only a length is given, which is most often the whole recording's, rounded."""
    length: float | None
    """None for all the rest."""
    in_samples: bool = False
    """Otherwise they are in seconds."""
    rounding_seconds: float = ROUNDING_SECONDS
    """By how much it may miss the recording's end, and still mean that end."""
    advice: str = ""
    """For when it does not fit, which may show that its columns are misread."""
    is_conventional: bool = True
    """Whether a layout defines its columns. Only then may it overshoot, as Kaldi allows."""
    is_cut: bool = False
    """Whether its length is only checked, since embedded audio is most often the segment itself."""

    def check(self, found_seconds: float, note: Note) -> None:
        """Take the length that turned out to be there. With much less, its text would be wrong."""
        missing = (self.length or 0) - self.rounding_seconds - found_seconds
        if missing > 0 and not self.is_cut:
            there = f"only {found_seconds:.2f} s is there"
            problem = f"its duration says {self.length:g} s, but {there}"
            if not self.is_conventional or missing > _OVERSHOOT_SECONDS:
                raise InputError(problem)
            note(problem)


@dataclass(frozen=True)
class Clip:
    """A recording, or a part of one. It can be sent to another machine."""

    audio: Path | bytes
    source: Path
    """The file that holds it, as the user named it."""
    recording: str
    """The recording's name, which its other clips share."""
    span: Span | None = None
    channel: int | None = None
    """Counted from 1, where the layout chooses one."""
    raw: RawFormat | None = None
    layout: tuple[str, ...] = ()
    """With `raw`, the format of audio that has been decoded already."""

    def with_samples(self, audio: Floats, rate: int, layout: tuple[str, ...] = ()) -> Self:
        data, raw = np.asarray(audio, "<f4").tobytes(), RawFormat(rate, audio.shape[1], "f32le")
        return replace(self, audio=data, raw=raw, layout=layout)

    @classmethod
    def of_file(cls, path: Path, span: Span | None = None, channel: int | None = None) -> Self:
        return cls(path.absolute(), path, str(path), span, channel)  # absolute: "-" is only a name

    @property
    def name(self) -> str:
        if self.span is None or (start := self.span.start) is None:
            return self.recording
        at = f"sample {start:.0f}" if self.span.in_samples else f"{start:g} s"
        return f"{self.recording} at {at}"

    @property
    def size_bytes(self) -> int:
        if isinstance(self.audio, Path):
            return os.path.getsize(self.audio) if os.path.isfile(self.audio) else 0
        return len(self.audio)

    def open(self) -> io.BufferedReader:
        if isinstance(self.audio, Path):
            require_regular(self.audio)
            return self.audio.open("rb")
        file = io.BytesIO(self.audio)
        file.name = self.recording  # a few formats are known only by their extension
        return io.BufferedReader(file)

    def advised(self, error: TonewireError) -> TonewireError:
        """Its failure, without the traceback that holds its audio."""
        advice = self.span and self.span.advice
        if isinstance(error, InputError) and advice and "; say" not in str(error):
            return InputError(f"{error}; {advice}")
        return error.with_traceback(None)


@dataclass(frozen=True)
class Row:
    """One row of the output, before it has its codes."""

    source: Path
    fields: dict[str, Any] = field(default_factory=dict)
    """A `Path` among them is written so that it leads from the output."""
    clips: dict[str, Clip] = field(default_factory=dict)
    """By the field that is to hold the codes."""
    error: TonewireError | None = None
    schema: Any = None
    """The fields' Arrow types, if they come from Parquet."""
    place: Path = Path()
    """For an audio file that no list names: where it stands in the inputs' tree."""
    skip: str = ""
    """Its place and the reason, if its list says to leave it out."""

    @classmethod
    def of_file(cls, path: Path, place: Path) -> Self:
        return cls(path, {AUDIO_FIELD: path}, {CODES_FIELD: Clip.of_file(path)}, place=place)
