"""The columns that cut a segment from a recording, or choose its channel. Each is used or refused.

A time's unit comes from its column's name, or else from `--times`, or else from the layout. It is
never guessed from how large the numbers are.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ....errors import InputError
from ..clips import ROUNDING_SECONDS, UNSURE_CHANNEL, Span
from .options import AmbiguousError

_ROLES = {
    **dict.fromkeys(("offset", "start", "begin", "beg", "onset", "tmin", "xmin"), "start"),
    **dict.fromkeys(("end", "stop", "tmax", "xmax"), "end"),
    **dict.fromkeys(("duration", "dur"), "length"),
}
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "seconds"),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("sample", "samples"), "samples"),
}
_FILLERS = {"time", "t", "in", "seg", "segment", "utt", "utterance", "clip", "audio"}
_MAY_CUT = ("from", "to", "segments", "timestamp", "timestamps")
_WORD = re.compile(r"time|[a-z]+?(?=time)|[a-z]+|\d+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")
_NUMBER = re.compile(r"\d[\d.,:]*")
_CHANNEL_COLUMN = re.compile(r"(audio_?)?ch(an|annel)?[_ ]?(id|idx|index|selector)?", re.IGNORECASE)
_SIDES = {"a": 1, "b": 2, "c": 3, "d": 4, "l": 1, "r": 2, "left": 1, "right": 2}
_MAX_TIME = 1e12
_FEWEST_SAMPLES = 80
_ADVICE = "say --times seconds, ms or samples, or --times none if they do not cut this file"


@lru_cache(1024)
def role_of(name: str) -> str | None:
    """`start`, `end` or `length`; or `unknown` for a column that may cut, and is not understood."""
    words = _words(name)
    roles = [_ROLES[word] for word in words if word in _ROLES]
    if len(roles) == 1 and set(words) <= {*_ROLES, *_UNITS, *_FILLERS}:
        return roles[0]
    return "unknown" if set(roles) - {"length"} or name.lower() in _MAY_CUT else None


def _words(name: str) -> list[str]:
    return _WORD.findall(_CAMEL_HUMP.sub(" ", name).lower())


def span_of(fields: Mapping[str, Any], unit: str | None, usual: str = "seconds") -> Span | None:
    """The segment that a row's start, and its end or its duration, give.

    `unit` is what `--times` says, and `usual` is the layout's unit.
    """
    given = {} if unit == "none" else _filled_columns(fields)
    doubtful = given.pop("unknown", None)
    if doubtful and "start" not in given:
        raise AmbiguousError(
            f'"{doubtful}" may cut the recording; if so, give each segment a row with "start" and '
            '"end", and if not, say --times none'
        )
    is_nemo = given.get("start", "offset") == "offset" and given.get("length") == "duration"
    is_nemo &= "start" in given or "end" not in given
    if not is_nemo and not given.keys() & {"start", "end"}:
        return None
    given.pop("end" if is_nemo else "length" if "end" in given else "", None)
    is_nemo |= list(given.values()) == ["offset"]
    which = " and ".join(f'"{name}"' for name in given.values())
    units = {next(filter(None, map(_UNITS.get, _words(n))), unit) for n in given.values()}
    if len({each or usual for each in units}) > 1:
        raise AmbiguousError(f"{which} may be in different units; {_ADVICE}")

    values = {role: _number(name, fields[name], not is_nemo) for role, name in given.items()}
    if units == {None} and not is_nemo:
        is_lone = len(given) == 1 and usual == "seconds"
        if is_lone or (usual == "samples" and not all(map(float.is_integer, values.values()))):
            raise AmbiguousError(f"the unit or the meaning of {which} is in doubt; {_ADVICE}")
    unit = units.pop() or usual
    advice = f"{which} were read as {unit}: {_ADVICE}"
    if unit != "seconds" and any(":" in str(fields[name]) for name in given.values()):
        raise InputError(f"a clock time is no count of {unit}; {advice}")
    start = values.get("start", 0.0 if "end" in values else None)
    length = round(values["end"] - (start or 0), 9) if "end" in values else values.get("length")
    if "end" in values and ((length or 0) < 0 or (not length and usual != "samples")):
        raise InputError(f'"{given["end"]}" must come after "{given.get("start", 0)}"')
    if unit == "samples" and length and length < _FEWEST_SAMPLES:
        raise InputError(f"{length:g} samples are no segment; {advice}")
    if start is None and not length:  # to NeMo and SpeechBrain, a length of 0 is all the rest
        return None

    scale = 1000 if unit == "ms" else 1
    last = str(fields[list(given.values())[-1]]).strip()
    is_whole_seconds = unit == "seconds" and last.isdigit() and not (is_nemo and "start" in given)
    return Span(
        start and start / scale,
        length / scale if length else None,
        in_samples=unit == "samples",
        rounding_seconds=0.5 if is_whole_seconds else ROUNDING_SECONDS,
        advice=advice,
        is_conventional=is_nemo or usual == "samples",
    )


def _filled_columns(fields: Mapping[str, Any]) -> dict[str, str]:
    """The time columns that have a value, by their roles."""
    found: dict[str, list[str]] = {"start": [], "end": [], "length": [], "unknown": []}
    for name, value in fields.items():
        if (role := role_of(name)) and value not in (None, "", []) and value == value:  # not NaN
            is_like_a_time = isinstance(value, list) or _NUMBER.fullmatch(str(value).strip())
            found[role] += [name] if role != "unknown" or is_like_a_time else []
    starts = found["start"]
    if sorted(map(str.lower, starts)) == ["offset", "onset"]:  # as sound events are labelled
        starts.sort(key=str.lower, reverse=True)
        found["end"].insert(0, starts.pop())
    for role, names in found.items():  # NeMo's go before any other
        found[role] = [name for name in names if name.lower() in ("offset", "duration")] or names
    if len(starts := found["start"]) > 1:
        both = f'both "{starts[0]}" and "{starts[1]}" could start a segment'
        raise AmbiguousError(f"{both}; rename one, or say --times none")
    return {role: names[0] for role, names in found.items() if names}


def channel_of(fields: Mapping[str, Any], first: int | str | None) -> int | None:
    """The channel that a row chooses, counted from 1. `first` is the number that its list gives it.

    Other text in such a column is a name, as a video's channel is.
    """
    for name in () if first == "none" else filter(_CHANNEL_COLUMN.fullmatch, fields):
        value = fields[name]
        if isinstance(value, list) and len(value) > 1:
            return UNSURE_CHANNEL
        text = str(value[0] if value and isinstance(value, list) else value).strip().lower()
        if text in _SIDES:
            return _SIDES[text]
        if number := re.fullmatch(r"(\d{1,4})(\.0)?", text):
            if first is None:
                return UNSURE_CHANNEL if int(number[1]) else 1
            if (channel := int(number[1]) - int(first) + 1) < 1:
                raise InputError(f'"{name}" is {text}, but --first-channel says {first}')
            return channel
    return None


def _number(name: str, value: Any, advise: bool) -> float:
    try:
        if isinstance(value, str) and (clock := _CLOCK.fullmatch(value.strip())):
            seconds = float(clock[3].replace(",", "."))
            return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + seconds
        if not isinstance(value, bool) and 0 <= float(value) <= _MAX_TIME:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    advice = f"; {_ADVICE}" if advise else ""
    raise InputError(f'"{name}" must be a number of seconds, not {value!r:.40}{advice}')
