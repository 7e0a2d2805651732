"""Files, folders and tables of codes back to audio."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from ...arrays import check_range
from ...audio.bitrates import LOSSY_FORMATS
from ...audio.discovery import visible_files
from ...errors import FileError, TonewireError
from ...model import Model
from ...system.paths import PIPE, PathLike, extension, is_stream, naming, open_input
from ..decode import DECODE_FORMATS, decode_file, prepare
from ..decoding import DecodeSettings, Decoding
from ..formats.code_files import CODE_FORMATS, TABLE_FORMATS, code_kind, token_rows
from ..formats.rows import TableRow
from ..formats.speech_models import snac_frames
from ..formats.tokens import CODES_FIELD, RECORD_FIELDS
from ..model_lookup import ModelFinder
from ..observer import Observer
from .batch import INDEX_FILE, MAX_JOBS, Batch, Outcome, gather, home_of, is_single, names_one_file
from .lists.options import check_choice
from .names import Clashes, RowNames
from .store import STORE_FILE, Store, digest

_Recording = tuple[Path, Path, TableRow | None]
"""Its source, its target, and its row if the source is a table of several."""


def decode_files(
    inputs: Sequence[PathLike],
    output: PathLike | None = None,
    model: Model | ModelFinder | None = None,
    *,
    format: str = "wav",
    salvage: bool = False,
    start: float = 0.0,
    duration: float | None = None,
    rate: int | None = None,
    codebooks: int | None = None,
    bitrate: str | float | None = None,
    jobs: int = 1,
    force: bool = False,
    observer: Observer | None = None,
) -> Batch:
    """Plan the decoding of `.twr` files, arrays, tables and folders of them. Iterate to do it.

    `a.twr` becomes `a.decoded.wav`, and a table becomes a folder with its recordings' tree. A rerun
    skips what is done. The arguments that are not listed here are `decode_file`'s.

    Args:
        output: One file, or a folder in which the inputs' tree is mirrored. Default: beside them.
        format: The outputs' extension, where `output` is not a file.
        jobs: Threads that decode.

    Returns:
        A `Batch`, with an `Outcome` for each recording. One that fails does not stop the others.

    Raises:
        TonewireError: The request is wrong as a whole.

    Example:
        failed = [o for o in decode_files(["tokens.parquet"], "audio", format="flac") if o.error]
    """
    check_choice("format", format, DECODE_FORMATS)
    check_range("jobs", jobs, 1, MAX_JOBS)
    paths = [Path(path) for path in inputs]
    out = None if output is None else Path(output)
    settings = DecodeSettings(salvage, start, duration, rate, codebooks, bitrate)
    finder = model if isinstance(model, ModelFinder) else ModelFinder(model)
    observer = observer or Observer()
    suffix = f".decoded.{format}"
    single = is_single(paths)

    def lone(source: Path, target: Path) -> Batch:
        decode = partial(decode_file, force=force, observer=observer, **vars(settings))
        return Batch.of_one(source, target, partial(decode, source, target, finder))

    if paths == [PIPE] or names_one_file(out, single):
        if not single:
            raise FileError(f"{out}: one file holds one recording; give -o a folder")
        if format not in ("wav", extension(target := out or PIPE)):
            raise FileError(f"{target}: the format {format} needs a folder, or a name that ends so")
        return lone(paths[0], target)

    from .pool import map_in_order  # only now, as in `encode_files`

    plan: list[tuple[Path, Path, int]] = []  # with a table's count of rows, or 0 for one recording
    clashes = Clashes()
    for source, place in gather(paths, partial(_find_codes, observer)):
        base = (out / place if out else source).with_suffix("")
        target = base.with_name(base.name + suffix)
        if count := _count_rows(source):
            target = out if out and single else base.with_name(f"{base.name}.decoded")
        elif single:
            return lone(source, target)
        clashes.add(source, target)
        plan.append((source, target, count))
    if not plan:
        return Batch(0, iter(()))
    store = Store((out or (plan[0][1] if single else home_of(paths))) / STORE_FILE, force)

    def outcome(recording: _Recording, observer: Observer) -> Outcome:
        source, target, row = recording
        try:
            decoding = Decoding(source, finder, settings, observer)
            return Outcome(source, target, _decode(decoding, target, row, store))
        except TonewireError as error:
            return Outcome(source, target, error=error)

    def outcomes() -> Iterator[Outcome]:
        with store.opened(out):
            recordings = (each for item in plan for each in _recordings(*item, suffix))
            yield from map_in_order(outcome, recordings, jobs, observer)

    return Batch(sum(count or 1 for _, _, count in plan), outcomes())


def _find_codes(observer: Observer, folder: Path) -> list[Path]:
    """`.npz` and `.safetensors` count only where there is nothing else: they may be weights."""
    files = [path for path in visible_files(folder) if path.name != INDEX_FILE]
    ours = [path for path in files if extension(path) in CODE_FORMATS]
    others = [path for path in files if extension(path) in ("npz", "safetensors")]
    if ours and others:
        observer.note(f"{folder}: {len(others)} files of arrays are left over, such as {others[0]}")
    return ours or others


def _count_rows(source: Path) -> int:
    """The rows of a table of several. 0 for any other file, which is taken as one recording."""
    if not is_stream(source) and os.path.isfile(source):
        with suppress(TonewireError), open_input(source) as file:
            if code_kind(file) in TABLE_FORMATS:
                count = sum(1 for _ in token_rows(file, names_only=True))
                return count if count > 1 else 0
    return 0


def _recordings(source: Path, target: Path, count: int, suffix: str) -> Iterator[_Recording]:
    """A table's are read as they are due, so that one of any size takes little memory."""
    if not count:
        yield source, target, None
        return
    names = RowNames(source.parent)
    with open_input(source) as file:
        for row in token_rows(file, names_only=True):
            names.add(row.fields)
    with open_input(source) as file:
        for row in token_rows(file):
            yield source, target / names.name(row.fields, row.number, suffix), row


def _digest_of_codes(row: TableRow) -> str:
    codes = row.fields[CODES_FIELD]
    frames = snac_frames(codes)
    return digest(np.array(codes if frames is None else frames, np.int16).tobytes())


def _decode(decoding: Decoding, target: Path, row: TableRow | None, store: Store) -> bool:
    """Return whether it was done already."""
    from .earlier import Comparison

    source, settings = decoding.source, decoding.settings
    if is_stream(source):
        raise FileError(f"{source}: is a pipe or a device, not a file")
    with naming(f"{source}: {row.place}") if row else open_input(source) as file:
        write = prepare(file or row, target, decoding)
        content = _digest_of_codes(row) if row else source
        model = decoding.model
        weights = model and (model.decoder_digest, model.backend.precision)
        recipe = digest(content, row and [*map(row.fields.get, RECORD_FIELDS)], settings, weights)

        def is_first_releases() -> bool:
            """Whether the first release made `target`. Lacking a phase network, it made other
            samples, so only its line in that release's ledger can tell.
            """
            if not (model and model.is_published) or settings.is_excerpt or settings.rate:
                return False
            is_twr = extension(source) == "twr"
            made = digest(content, settings.salvage, not is_twr and model.fingerprint)
            line = f'"{made}", "{digest(target)}"'.encode()
            ledgers = filter(os.path.isfile, (each / ".tonewire-done" for each in target.parents))
            return any(line in ledger.read_bytes() for ledger in ledgers)

        def is_alike(new: Path, old: Path) -> bool:
            is_any = extension(old) in LOSSY_FORMATS and settings.bitrate is None
            return Comparison(decoding.finder).are_alike(new, old, is_any) or is_first_releases()

        return store.is_done(target, source, recipe) or store.save(target, recipe, write, is_alike)
