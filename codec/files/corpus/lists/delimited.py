"""TSV, CSV and tables with bars, as corpora ship them and as spreadsheets save them."""

import _csv
import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

from ....errors import FormatError
from ...formats.rows import TableRow
from .columns import PATH_COLUMNS, REFERENCE_FIELD, names_audio
from .cuts import role_of
from .options import AmbiguousError, ListOptions

Lines = Callable[[], Iterator[str]]
"""Reads a file from its start, with its line endings."""

_DELIMITERS = "\t|;,"
_TITLE_LINES = 10
_DECIMAL_COMMA = re.compile(r" *\d+,\d+ *")
_THOUSANDS = re.compile(r" *[1-9]\d{0,2},\d{3} *")
_ASK = "say --quoting none if quotes are part of the text, or --quoting csv if they enclose cells"


@dataclass(frozen=True)
class Shape:
    delimiter: str
    header_line: int | None = None
    """Counted from 1. None if there is no header."""
    names_audio: bool = True
    """False if neither a header nor a cell shows where the audio is."""


def find_shape(lines: Lines, options: ListOptions) -> Shape:
    """By the audio column: the line that names it, or else the first line that names audio."""
    known = (*PATH_COLUMNS, (options.audio_column or "audio").lower())
    above: list[tuple[int, str]] = []
    for number, line in enumerate(islice(lines(), _TITLE_LINES), 1):
        if not line.strip(_DELIMITERS + ' "\r\n'):
            continue
        if delimiter := _parted_at(line, names_audio):
            if above and not options.columns:
                names = list(filter(None, _plain_cells(above[-1][1], delimiter)))
                if len(names) >= min(len(_plain_cells(line, delimiter)), 2):  # or it is a title
                    return Shape(delimiter, above[-1][0])
            return Shape("\t" if options.columns and len(options.columns) == 1 else delimiter)
        if delimiter := _parted_at(line, lambda cell: cell.lower() in known):
            return Shape(delimiter, number)
        above.append((number, line))
    number, line = above[0] if above else (1, "")
    delimiter = next((each for each in _DELIMITERS if each in line), "\t")
    return Shape(delimiter, None if options.columns else number, names_audio=False)


def read_delimited(lines: Lines, options: ListOptions, shape: Shape) -> Iterator[TableRow]:
    """The rows, with every value as text. Without a header, `options.columns` names them."""
    records = read_cells(lines, options, shape)
    names = list(options.columns or ())
    if shape.header_line:
        names = [_column_name(cell) for cell in next(records, (0, []))[1]]
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise FormatError(f'two columns are named "{twice[0]}": {", ".join(names)}')
    times = [at for at, name in enumerate(names) if role_of(name) not in (None, "unknown")]

    @cache
    def has_decimal_commas() -> bool:
        """Semicolons are for locales that write numbers so. Else some number must show it."""
        rows = (row for _, row in read_cells(lines, options, shape))
        cells = (row[at] for row in rows for at in times if row[at:])
        is_sure = (_DECIMAL_COMMA.fullmatch(c) and not _THOUSANDS.fullmatch(c) for c in cells)
        return shape.delimiter == ";" or any(is_sure)

    for number, cells in records:
        if "".join(cells[len(names) :]).strip():
            columns = f"the columns are {', '.join(names)}"
            raise FormatError(f"line {number}: has {len(cells)} cells, but {columns}")
        cells += [""] * (len(names) - len(cells))
        for at in times:
            if _DECIMAL_COMMA.fullmatch(cells[at]):
                if not has_decimal_commas():
                    raise AmbiguousError(
                        f"line {number}: the comma in {cells[at]} could mark decimals or "
                        "thousands; write decimals with a point"
                    )
                cells[at] = cells[at].replace(",", ".")
        pairs = enumerate(zip(names, cells, strict=False), 1)
        fields = {name or f"column {n}": value for n, (name, value) in pairs if name or value}
        yield TableRow(fields, f"line {number}")


def read_cells(lines: Lines, options: ListOptions, shape: Shape) -> Iterator[tuple[int, list[str]]]:
    """(line number, cells), from the header on. Blank rows are passed over."""
    above = (shape.header_line or 1) - 1

    def body() -> Iterator[str]:
        return islice(lines(), above, None)

    quoting = options.quoting or _quoting(body(), shape.delimiter, above)
    reader = _reader(body(), shape.delimiter, quoting)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield above + reader.line_num, cells
    except csv.Error as error:
        raise FormatError(f"line {above + reader.line_num}: {error}") from error


def _quoting(lines: Iterator[str], delimiter: str, above: int) -> str:
    """Commas and semicolons follow RFC 4180. Between tabs and bars, quotes are part of the text.

    Raises where that would swallow a row, or where the quotes could as well be a spreadsheet's.
    """
    is_csv = delimiter in ",;"
    cell = rf'(?: *"(?:[^"]|"")*"|[^"{re.escape(delimiter)}]*)'
    well_quoted = re.compile(rf"{cell}(?:{re.escape(delimiter)}{cell})*\s*")
    record: list[str] = []

    def noted() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    reader = _reader(noted(), delimiter, "csv")
    spreadsheet_line = None
    while True:
        first = above + reader.line_num + 1
        record.clear()
        try:
            cells = next(reader, None)
            rows = (any(map(names_audio, _plain_cells(line, delimiter))) for line in record)
            swallows = len(record) > 1 and sum(rows) > 1
        except csv.Error:
            cells, swallows = [], '"' in "".join(record)
        if cells is None:
            break
        if swallows and is_csv:
            raise AmbiguousError(f"line {first}: a quote does not close its own cell; {_ASK}")
        if is_csv or '"' not in (text := "".join(record)):
            continue
        if swallows or not well_quoted.fullmatch(text):
            return "none"
        # A spreadsheet quotes only for a reason. Excel, which ends lines with CRLF, counts commas.
        reasons = '"\n' + delimiter + ("," if text.endswith("\r\n") else "")
        if first == above + 1 and all(c.startswith('"') for c in text.split(delimiter)):
            return "csv"
        if any(reason in cell for cell in cells for reason in reasons):
            spreadsheet_line = spreadsheet_line or first
    if spreadsheet_line:
        raise AmbiguousError(f"line {spreadsheet_line}: its quotes may be a spreadsheet's; {_ASK}")
    return "csv" if is_csv else "none"


def _reader(lines: Iterator[str], delimiter: str, quoting: str) -> "_csv.Reader":
    if quoting == "none":
        return csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    return csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")


def _parted_at(line: str, is_wanted: Callable[[str], bool]) -> str | None:
    """The delimiter that makes a wanted cell of `line`."""
    for delimiter in _DELIMITERS:
        if delimiter in line and any(map(is_wanted, _plain_cells(line, delimiter))):
            return delimiter
    return "\t" if is_wanted(line.strip(' "\r\n')) else None


def _plain_cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip(' "\r\n') for cell in line.split(delimiter)]


def _column_name(cell: str) -> str:
    """The columns that steer the encoding are known in any case."""
    name = cell.strip()
    return name.lower() if name.lower() in ("offset", "duration", REFERENCE_FIELD) else name
