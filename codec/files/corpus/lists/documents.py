"""Manifests in JSON: a row on each line, one array of rows, or one object of rows by their ids."""

import re
from collections.abc import Iterator
from itertools import count

from ....errors import FormatError
from ...formats.rows import MAX_ROW_CHARACTERS, TableRow, read_jsonl, too_long
from .columns import PATH_COLUMNS
from .delimited import Lines
from .options import OTHER_READERS

ID_FIELD = "ID"

_MAX_DEPTH = 500  # ijson's cost grows with its square
_PIECE = re.compile(rb".{1,4096}", re.DOTALL)
_STRING_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*")|NaN')  # Python writes that for "none"


def read_json(lines: Lines) -> Iterator[TableRow]:
    """The rows of an object get their keys as the field `ID`, as in SpeechBrain's CSV."""
    first = next(filter(str.strip, lines()), "{}").strip()
    is_array = first.startswith("[")
    if not is_array and first != "{":
        fields = next(read_jsonl([first])).fields.items()
        if not fields or not all(isinstance(v, dict) and k not in PATH_COLUMNS for k, v in fields):
            yield from read_jsonl(lines())
            return
    import ijson

    members = ijson.sendable_list()
    parse, prefix = (ijson.items_coro, "item") if is_array else (ijson.kvitems_coro, "")
    parser = parse(members, prefix, use_float=True)
    numbers = count(1)
    number = size = depth = 0
    try:
        for number, line in enumerate(lines(), 1):
            plain = _STRING_OR_NAN.sub(lambda m: m[1] or "null", line) if "NaN" in line else line
            for piece in _PIECE.findall(plain.encode()):
                depth += sum(map(piece.count, b"[{")) - sum(map(piece.count, b"]}"))
                if depth > _MAX_DEPTH:
                    raise ijson.JSONError("too deep")
                if (size := size + len(piece)) > MAX_ROW_CHARACTERS:
                    raise too_long(f"line {number}: an item")
                parser.send(piece)
                for member in members:
                    place, value = (f"item {next(numbers)}", member) if is_array else member
                    if not isinstance(value, dict):
                        raise FormatError(f"{place}: expected a JSON object; {OTHER_READERS}")
                    yield TableRow(value if is_array else {ID_FIELD: place} | value, place)
                    size = depth = 0
                members.clear()
        parser.close()
    except (ijson.JSONError, UnicodeError) as error:
        cause = str(error).partition("\n")[0]
        raise FormatError(f"line {number}: not whole JSON ({cause})") from error
