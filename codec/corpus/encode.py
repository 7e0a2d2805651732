"""Files, folders and manifests to codes."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ..audio.raw import RawFormat
from ..audio.reading import find_audio, visible_files
from ..errors import FileError, InputError
from ..files.encode import CODE_FORMATS, code_format, encode_file, entropy_prior
from ..files.observer import Observer
from ..model import Model
from ..system.paths import PIPE, PathLike, is_stream, same_file
from .cluster import RayCluster
from .ledger import digest
from .table import fill_table, is_manifest, rows_of
from .tasks import Batch, Task, check_clashes, gather, names_one_file, run_tasks


def output_format(inputs: Sequence[Path], output: Path | None, format: str | None) -> str:
    """The format that `encode_files` will write."""
    if format not in (None, *CODE_FORMATS):
        raise InputError(f"the format must be one of {', '.join(CODE_FORMATS)}, not {format!r}")
    if any(map(is_manifest, inputs)):
        if format not in (None, "jsonl"):
            raise InputError(f"a manifest is encoded to jsonl, not {format}")
        format = "jsonl"
    if output and names_one_file(output, CODE_FORMATS, len(inputs) == 1 and not inputs[0].is_dir()):
        return code_format(output, format)
    return format or "twr"


def encode_files(
    model: Model,
    inputs: Sequence[PathLike],
    output: PathLike | None = None,
    *,
    codebooks: int | None = None,
    entropy: bool = False,
    format: str | None = None,
    raw: RawFormat | None = None,
    jobs: int = 1,
    cluster: RayCluster | None = None,
    force: bool = False,
    observer: Observer | None = None,
) -> Batch:
    """Plan the encoding of audio files, folders of them and JSONL manifests.

    `output` is one file (which for several inputs must be `.jsonl`), a folder in which their
    tree is mirrored, or None for beside each input. Whatever is wrong with the request as a whole
    is raised now; a file's own failure is its `Outcome`. A `cluster` replaces `jobs`.
    """
    paths, out = [Path(path) for path in inputs], None if output is None else Path(output)
    if paths == [PIPE] and out is None:
        out = PIPE
    format, observer = output_format(paths, out, format), observer or Observer()
    prior = entropy_prior(model, format).fingerprint if entropy else None
    settings = (model.backend.precision, model.bitrate(codebooks), prior, raw)
    recipe = partial(digest, model.fingerprint, *settings)
    jobs = cluster.actors if cluster else jobs
    work: Callable[..., None] = cluster.encode_file if cluster else encode_file
    encode = partial(work, model, codebooks=codebooks, entropy=entropy, raw=raw, force=True)
    sources = gather(paths, _find_raw if raw else find_audio)
    single = len(paths) == 1 and not paths[0].is_dir()
    one_file = names_one_file(out, CODE_FORMATS, single)

    def task(source: Path, target: Path, format: str) -> Task:
        def convert(watcher: Observer) -> None:
            encode(source, target, format=format, observer=watcher)

        resumable = not single and not is_stream(source)
        return Task(source, target, convert, partial(recipe, source) if resumable else None)

    if any(map(is_manifest, paths)) or (one_file and not single and format == "jsonl"):
        if not one_file and not single:
            raise FileError("several inputs with a manifest need one output: -o NAME.jsonl")
        table = (
            out if out and one_file else (out or paths[0].parent) / f"{paths[0].stem}.codes.jsonl"
        )
        rows = [row for source, _ in sources for row in rows_of(source)]
        if any(same_file(path, table) for path in paths):
            raise FileError(f"{table}: the output would replace the input")
        part = partial(task, format="npy")
        return Batch(len(rows), fill_table(rows, table, part, recipe, jobs, force, observer))

    if out and one_file:
        if not single:
            raise FileError(f"{out}: one .{format} holds one recording; give -o a folder")
        tasks = [task(paths[0], out, format)]
    elif paths == [PIPE]:
        raise FileError(f"{out}: standard input has no name, so -o must name a file")
    else:
        tasks = [
            task(s, (out / place if out else s).with_suffix(f".{format}"), format)
            for s, place in sources
        ]
    check_clashes(tasks)
    return Batch(len(tasks), run_tasks(tasks, out, jobs, force, observer))


def _find_raw(folder: Path) -> list[Path]:
    return [path for path in visible_files(folder) if path.suffix.lower() in (".raw", ".pcm")]
