"""What tables and arrays of tokens hold."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..arrays import MAX_CODE_BITS
from ..errors import FormatError
from ..system.paths import PathLike, naming, open_input, require_regular
from .formats.arrays import Axes
from .formats.code_files import TABLE_FORMATS, code_kind, read_tokens, token_rows
from .formats.tokens import CODES_FIELD, Tokens, is_lost


@dataclass(frozen=True)
class CodebookUse:
    used: int
    """How many different codes occur."""
    entropy_bits: float
    """Of a code, taken by itself. Even use of 1,024 codes gives 10."""
    top_share: float
    """That of the commonest code."""


@dataclass(frozen=True)
class TokenInfo:
    rows: int
    frames: int
    lost_frames: int
    seconds: float | None
    """None unless every row records its length."""
    models: dict[tuple[str | None, str | None], int]
    """The rows of each (name, fingerprint). Both are None for those that record none."""
    codebooks: list[CodebookUse]


def token_info(sources: Iterable[PathLike], codebooks: int | None = None) -> TokenInfo:
    """Count the tokens of tables, indexes and arrays together, in constant memory, with no model.

    Args:
        codebooks: How many the codes have, where an array's shape leaves that in doubt.

    Raises:
        FileError: A source cannot be read.
        FormatError: It holds no tokens, or is damaged.

    Example:
        unused = [1024 - each.used for each in token_info(["tokens.parquet"]).codebooks]
    """
    models = Counter[tuple[str | None, str | None]]()
    counts = np.zeros((0, 1 << MAX_CODE_BITS), np.int64)
    frames = lost_frames = 0
    seconds: float | None = 0.0
    for source in sources:
        for tokens in _recordings(Path(source), Axes(codebooks)):
            models[tokens.model, tokens.fingerprint] += 1
            codes = tokens.codes[~is_lost(tokens.codes)]
            frames += len(tokens.codes)
            lost_frames += len(tokens.codes) - len(codes)
            if codes.size:
                if (more := codes.shape[1] - len(counts)) > 0:
                    counts = np.pad(counts, ((0, more), (0, 0)))
                np.add.at(counts, (np.arange(codes.shape[1]), codes), 1)
            if seconds is not None and tokens.samples is not None and tokens.sample_rate:
                seconds += tokens.samples / tokens.sample_rate
            else:
                seconds = None
    uses = [_use(each[each > 0] / each.sum()) for each in counts]
    return TokenInfo(models.total(), frames, lost_frames, seconds, dict(models), uses)


def _use(shares: np.ndarray) -> CodebookUse:
    return CodebookUse(len(shares), float(shares @ np.log2(1 / shares)), float(shares.max()))


def _recordings(source: Path, axes: Axes) -> Iterator[Tokens]:
    require_regular(source)
    with open_input(source) as file:
        if code_kind(file) not in TABLE_FORMATS:
            yield _one_recording(file, axes)
            return
        for row in token_rows(file):
            with naming(row.place):
                if not isinstance(name := row.fields.get(f"{CODES_FIELD}_file"), str):
                    yield row.tokens(axes)
                    continue
                require_regular(source.parent / name)
                with open_input(source.parent / name) as listed:
                    yield _one_recording(listed, axes)


def _one_recording(file: io.BufferedReader, axes: Axes) -> Tokens:
    if code_kind(file) == "twr":
        raise FormatError("is no table or array of tokens")
    return read_tokens(file, axes)
