"""Files and folders of codes back to audio."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from ..audio.reading import visible_files
from ..errors import FileError, InputError, TonewireError
from ..files.decode import DECODE_FORMATS, decode_file, sniff, write_decoded
from ..files.encode import CODE_FORMATS
from ..files.finder import ModelFinder
from ..files.observer import Observer
from ..files.tokens import AUDIO_FIELD, as_file_name, parse_rows
from ..model import Model
from ..system.paths import PIPE, PathLike, is_stream, naming, open_input
from .ledger import digest
from .tasks import Batch, Task, check_clashes, gather, names_one_file, run_tasks


def decode_files(
    inputs: Sequence[PathLike],
    output: PathLike | None = None,
    model: Model | ModelFinder | None = None,
    *,
    format: str = "wav",
    salvage: bool = False,
    jobs: int = 1,
    force: bool = False,
    observer: Observer | None = None,
) -> Batch:
    """Plan the decoding of `.twr`, `.npy` and `.jsonl` files and folders of them.

    `output` is as for `encode_files`. `a.twr` becomes `a.decoded.wav`, and a JSONL file of
    several lines becomes a folder of recordings.
    """
    if format not in DECODE_FORMATS:
        raise InputError(f"the format must be one of {', '.join(DECODE_FORMATS)}, not {format!r}")
    paths, out = [Path(path) for path in inputs], None if output is None else Path(output)
    finder = model if isinstance(model, ModelFinder) else ModelFinder(model)
    single = len(paths) == 1 and not paths[0].is_dir()
    suffix = f".decoded.{format}"

    def recipe(content: object, is_tokens: bool) -> str:
        """A `.twr` file names its model, so its content is all that matters."""
        uses_model = is_tokens and format != "npy"
        return digest(content, salvage, uses_model and finder.for_tokens().fingerprint)

    def file_recipe(source: Path) -> str:
        with open_input(source) as file:
            return recipe(source, sniff(file) != "twr")

    def whole(source: Path, target: Path) -> Task:
        def convert(watcher: Observer) -> None:
            decode_file(source, target, finder, salvage=salvage, force=True, observer=watcher)

        return Task(
            source, target, convert, None if is_stream(source) else partial(file_recipe, source)
        )

    def line(source: Path, target: Path, codes: np.ndarray | TonewireError) -> Task:
        def convert(watcher: Observer) -> None:
            with naming(source):
                if isinstance(codes, TonewireError):
                    raise codes
                write_decoded(codes.astype(np.int64), source, target, finder, watcher)

        content = str(codes) if isinstance(codes, TonewireError) else digest(codes.tobytes())
        return Task(source, target, convert, partial(recipe, content, True))

    tasks = []
    if paths == [PIPE] or names_one_file(out, DECODE_FORMATS, single):
        if not single:
            raise FileError(f"{out}: one file holds one recording; give -o a folder")
        target = out or PIPE
        if format not in ("wav", target.suffix[1:].lower()):
            raise FileError(f"{target}: the format {format} needs a folder, or a name that ends so")
        tasks.append(whole(paths[0], target))
    else:
        for source, place in gather(paths, _find_codes):
            base = (out / place if out else source).with_suffix("")
            if len(lines := _named_lines(source)) > 1:
                folder = out if out and single else base.with_name(f"{base.name}.decoded")
                tasks += [line(source, folder / (name + suffix), codes) for name, codes in lines]
            else:
                tasks.append(whole(source, base.with_name(base.name + suffix)))
    check_clashes(tasks)
    if single and len(tasks) == 1:
        tasks = [replace(tasks[0], recipe=None)]
    return Batch(len(tasks), run_tasks(tasks, out, jobs, force, observer or Observer()))


def _find_codes(folder: Path) -> list[Path]:
    return [path for path in visible_files(folder) if path.suffix[1:].lower() in CODE_FORMATS]


def _named_lines(source: Path) -> list[tuple[str, np.ndarray | TonewireError]]:
    """The recordings of a JSONL file, each with a file name of its own. Empty for other files."""
    lines: list[tuple[str, int, np.ndarray | TonewireError]] = []
    if is_stream(source):
        return []
    try:
        with open_input(source) as file:
            for row in parse_rows(file, source.parent) if sniff(file) == "jsonl" else ():
                # Only the last part of the path is used, so a line cannot aim outside the folder.
                stem = PureWindowsPath(str(row.fields.get(AUDIO_FIELD) or "")).stem
                stem = as_file_name("".join(filter(str.isprintable, stem)).lstrip(".")[:48])
                try:
                    lines.append((stem, row.line, row.codes.astype(np.int16)))
                except TonewireError as error:
                    lines.append((stem, row.line, error))
    except TonewireError:
        return []  # decoding it as a whole will fail, and say why
    uses = Counter(stem.casefold() for stem, _, _ in lines)
    return [
        (stem if stem and uses[stem.casefold()] == 1 else f"{stem}.line{number}".lstrip("."), codes)
        for stem, number, codes in lines
    ]
