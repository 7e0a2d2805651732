"""Whether an output that is there holds what has now been made.

Bytes do not settle it: formats grow, and rounding differs with the CPU, the batch and the release.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...audio.reading import open_audio
from ...errors import FormatError, TonewireError
from ...system.paths import extension, open_input
from ..formats.arrays import parse_npy
from ..formats.code_files import CODE_FORMATS, code_kind, joined, read_tokens, token_rows
from ..formats.rows import AUDIO_FIELDS, to_json
from ..formats.tokens import CODES_FIELD, RECORD_FIELDS
from ..formats.twr_file import TwrFile
from ..model_lookup import ModelFinder
from .lists.cuts import role_of
from .scratch import DiskMap
from .store import made_otherwise

Fields = Mapping[str, Any]

_MOST_TIES = 0.02  # of the frames
_SAME_SAMPLE = 1e-3


class Comparison:
    """Compares one run's outputs with those that are there, allowing for rounding.

    Rounding may flip a rare near-tie, and with it the rest of its frame. A lightly fine-tuned
    encoder flips many, so such frames are counted over the whole run.
    """

    def __init__(self, finder: ModelFinder) -> None:
        self._finder = finder
        self._spare_frames = 0.0

    def are_alike(self, new: Path, old: Path, at_any_bitrate: bool = False) -> bool:
        """Two files of codes, or two of audio, in one format."""
        is_same = (
            _is_same_sound if at_any_bitrate else partial(np.allclose, rtol=0, atol=_SAME_SAMPLE)
        )
        try:
            if extension(new) in CODE_FORMATS:
                (facts, codes), (old_facts, old_codes) = map(self._codes_in, (new, old))
                return facts == old_facts and self.are_same_codes(codes, old_codes)
            with open_audio(new) as ours, open_audio(old, on_note=lambda _: None) as theirs:
                return ours.sample_rate == theirs.sample_rate and all(
                    a.shape == b.shape and is_same(a, b)
                    for a, b in zip(ours.blocks, theirs.blocks, strict=True)
                )
        except (TonewireError, ValueError, TypeError):
            return False

    def are_same_codes(self, new: Any, old: Any) -> bool:
        if len(new) != len(old) or any(np.shape(frame) != new.shape[1:] for frame in old):
            return False
        flipped = (new != np.reshape(old, new.shape)).any(axis=1).sum()
        if flipped > 1 + len(new) * _MOST_TIES:
            return False
        self._spare_frames += len(new) * _MOST_TIES - flipped
        return not flipped or self._spare_frames >= 0

    def _codes_in(self, path: Path) -> tuple[object, Any]:
        """(What else must be equal, the codes)."""
        with open_input(path) as file:
            if (kind := code_kind(file)) != "twr":
                return kind, parse_npy(file.read())[0] if kind == "npy" else read_tokens(file).codes
            twr = TwrFile(file, self._finder)
            codes = joined(twr, (head := twr.header).codebooks)
        return (head.fingerprint, head.prior_fingerprint, head.sample_rate, twr.samples), codes


class EarlierRows:
    """The rows of the table that is there, crossed out as they are made again.

    If this request is known to have made it, their text may have been mended since. Otherwise it
    must come out the same, and so must their codes.
    """

    def __init__(self, table: Path, is_own: bool, comparison: Comparison) -> None:
        self._table = table
        self._comparison = comparison
        self.lacks_nothing = not is_own
        try:
            with open_input(table) as file:
                rows = (row.fields for row in token_rows(file, names_only=is_own))
                self.left = DiskMap((_key(row), {} if is_own else row) for row in rows)
        except FormatError as error:
            raise made_otherwise(table) from error

    def require_among(self, rows: Iterable[Fields]) -> None:
        """Refuse another corpus's table before any work."""
        coming = DiskMap((_key(fields), None) for fields in rows)
        if not self.left or not all(key in coming for key, _ in self.left.items()):
            raise made_otherwise(self._table)

    def cross_out(self, new: Fields) -> bool:
        """Return whether its codes were there already."""
        old = (self.left.pop(_key(new), 1) or [{}])[0]
        self.lacks_nothing &= all(name in old or name in RECORD_FIELDS for name in new)
        for name, value in old.items():
            if isinstance(ours := new.get(name), np.ndarray):
                is_same = isinstance(value, list) and self._comparison.are_same_codes(ours, value)
            else:  # Parquet changes other types, and keeps a column of mixed ones as JSON
                is_text = isinstance(ours, str) and name not in RECORD_FIELDS
                is_same = value in (ours, to_json(ours)) if is_text else name in new or not value
            if not is_same:
                raise made_otherwise(self._table)
        return CODES_FIELD in old


def _is_same_sound(a: Any, b: Any) -> bool:
    """Whether they differ only by a lossy format's noise, which is far weaker than the sound."""
    return bool(np.std(a - b) <= np.std(b) / 2 + _SAME_SAMPLE)


def _key(fields: Fields) -> str:
    """A row's recording, and where in it the row starts."""
    names = [*AUDIO_FIELDS, *sorted(name for name in fields if role_of(name) == "start")]
    values = (fields.get(name) for name in names)
    return repr([float(v) if isinstance(v, int) else v for v in values if v is not None])
