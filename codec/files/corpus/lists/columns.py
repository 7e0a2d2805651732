"""Which of a table's columns holds the audio."""

import os
from collections.abc import Mapping
from typing import Any

from ....audio.discovery import MEDIA_SUFFIXES
from ....bitstream.signatures import SIGNATURE_BYTES, identify_audio
from ....errors import FormatError
from ...formats.rows import AUDIO_FIELDS
from .options import OTHER_READERS, AmbiguousError

REFERENCE_FIELD = "ref_audio"
PATH_COLUMNS = (*AUDIO_FIELDS, "path", "file", "file_name", "filename", "audio_path", "wav")


def is_path(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def names_audio(value: object) -> bool:
    return isinstance(value, str) and os.path.splitext(value.strip())[1].lower() in MEDIA_SUFFIXES


def is_embedded(value: object) -> bool:
    """Whether it is a file or an array, as `datasets` stores audio and pictures."""
    if not isinstance(value, dict):
        return False
    return value.keys() >= {"bytes", "path"} or value.keys() >= {"array", "sampling_rate"}


def is_embedded_audio(value: Any) -> bool:
    if not is_embedded(value):
        return False
    data = value.get("bytes")
    is_known = isinstance(data, bytes) and identify_audio(data[:SIGNATURE_BYTES])
    return bool("array" in value or names_audio(value["path"]) or is_known)


def audio_column(fields: Mapping[str, Any], chosen: str | None) -> str:
    """The one with embedded audio, or else with an audio file's path, or else with a usual name."""
    listed = ", ".join(f'"{name}"' for name in fields)[:400] or "none"
    if chosen:
        if chosen not in fields:
            raise FormatError(f'has no column "{chosen}"; its columns are {listed}')
        return chosen
    others = {name: value for name, value in fields.items() if name != REFERENCE_FIELD}
    named = [name for name in others if name.lower() in PATH_COLUMNS]
    holding = [name for name, value in others.items() if names_audio(value)]
    candidates = (
        [name for name, value in others.items() if is_embedded_audio(value)]
        or [name for name in named if is_embedded(others[name])]
        or [name for name in named if name in holding]
        or holding
        or named
        or [name for name, value in others.items() if is_embedded(value)]
    )
    advice = f"its columns are {listed}; name one with --audio-column"
    if not candidates:
        raise FormatError(f"no column holds audio; {advice}, or {OTHER_READERS}")
    if len(candidates) > 1:
        which = " and ".join(f'"{name}"' for name in candidates)
        raise AmbiguousError(f"the audio could be in each of {which}; {advice}")
    return candidates[0]
