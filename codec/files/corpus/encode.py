"""Files, folders, lists and a program's rows to codes."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from ...audio.raw import RawFormat
from ...errors import FileError
from ...model import Model
from ...system.paths import PIPE, PathLike, is_stream
from ..encode import EncodeSettings, encode_file, model_for
from ..formats.code_files import CODE_FORMATS, TABLE_FORMATS, code_format
from ..model_lookup import ModelFinder
from ..observer import Observer
from .batch import Batch, is_single, names_one_file
from .cluster import NO_PIPES, RayCluster
from .lists.options import ListOptions, check_choice
from .lists.trees import list_kind


def encode_files(
    model: Model | ModelFinder,
    inputs: Sequence[PathLike],
    output: PathLike | None = None,
    *,
    codebooks: int | None = None,
    beam: int = 1,
    entropy: bool = False,
    max_bytes: int | None = None,
    format: str | None = None,
    raw: RawFormat | None = None,
    channel: int | None = None,
    jobs: int = 1,
    cluster: RayCluster | None = None,
    force: bool = False,
    observer: Observer | None = None,
    **list_options: Any,
) -> Batch:
    """Plan the encoding of audio files, lists of them, and folders of either. Iterate to do it.

    A rerun skips what is done. The arguments that are not listed here are `encode_file`'s.

    Args:
        inputs: Files of audio or of codes; a corpus's lists, tables or archives; folders.
        output: One file, which for several recordings is `.jsonl` or `.parquet`; or a folder in
            which the inputs' tree is mirrored. Default: beside each input.
        jobs: Threads that encode.
        cluster: An entered `RayCluster`, in place of `jobs`.
        list_options: For lists that leave room for doubt: the fields of `ListOptions`.

    Returns:
        A `Batch`, with an `Outcome` for each row. One that fails does not stop the others.

    Raises:
        TonewireError: The request is wrong as a whole, a list is malformed or ambiguous, or
            what a folder has left over may hold audio or say how to cut it.

    Example:
        for outcome in encode_files(model, ["validated.tsv"], "tokens.parquet", jobs=4):
            if outcome.error:
                print(outcome.error)
    """
    check_choice("format", format, CODE_FORMATS)
    paths = [Path(path) for path in inputs]
    out = (PIPE if paths == [PIPE] else None) if output is None else Path(output)
    observer = observer or Observer()
    settings = EncodeSettings(codebooks, entropy, raw, channel, beam, max_bytes)
    options = ListOptions(**list_options)
    one_file = out if names_one_file(out, is_single(paths)) else None
    if one_file and (format or not is_stream(one_file)):
        format = code_format(one_file, format)
    if paths == [PIPE] and not one_file:
        raise FileError(f"{out}: standard input has no name, so -o must name a file")
    is_lone = is_single(paths) and not list_kind(paths[0])
    if cluster and is_lone and (is_stream(paths[0]) or (out and is_stream(out))):
        raise FileError(NO_PIPES)

    if is_lone and not cluster:
        source = paths[0]
        options.refuse_without_lists()
        format = format or "twr"
        if isinstance(model, Model):
            settings.check(model, format)
        target = one_file or (out / source.name if out else source).with_suffix(f".{format}")
        encode = partial(encode_file, model, source, target, force=force, observer=observer)
        return Batch.of_one(source, target, partial(encode, format=format, **vars(settings)))

    # Only now, since the pipeline would add a tenth to the time that `codec.files` takes to import.
    from .folders import Purpose
    from .job import Job
    from .plan import choose_format, find_sources, plan_runs

    purpose = Purpose(out, format or ("jsonl" if one_file else None), raw)
    sources = find_sources(paths, options, purpose, cache(observer.note))
    format = format or choose_format(sources, one_file)
    if not isinstance(model, Model):
        first = next((row for source in sources for row in source.rows()), None)
        model = model_for(model, first.source if first else PIPE, settings)
    job = Job(paths, model, settings, format, jobs, cluster, force, observer)
    runs = plan_runs(sources, out, not one_file, job)
    return Batch(sum(run.size for run in runs), (o for run in runs for o in run.outcomes()))


def encode_rows(
    rows: Iterable[Any],
    output: PathLike,
    model: Model,
    *,
    codebooks: int | None = None,
    beam: int = 1,
    entropy: bool = False,
    format: str | None = None,
    channel: int | None = None,
    jobs: int = 1,
    cluster: RayCluster | None = None,
    force: bool = False,
    observer: Observer | None = None,
    **list_options: Any,
) -> Batch:
    """Encode rows now, reading them once, in constant memory. A rerun skips what is done.

    The arguments that are not listed here are `encode_files`'s.

    Args:
        rows: A `datasets.Dataset` or `IterableDataset`, a lhotse `CutSet`, or any dicts. A dict's
            audio is a path, a file's bytes, or `{"array": samples, "sampling_rate": hertz}`.
        output: A `.jsonl` or `.parquet` file; or a folder, for a file of codes for each row.
        format: For a folder, `npy` (the default) or `twr`.

    Returns:
        A `Batch` whose work is done, with an `Outcome` for each row. One that fails does not stop
        the others, and an `AudioWarning` says how many did.

    Example:
        encode_rows(load_dataset(name, split="train", streaming=True), "tokens.parquet", model)
    """
    from .iterables import encode_once
    from .job import Job

    out = Path(output)
    is_folder = not names_one_file(out, single=False)
    format = format or "npy" if is_folder else code_format(out, format)
    if format not in (("npy", "twr") if is_folder else TABLE_FORMATS):
        raise FileError(f"{out}: rows go to .jsonl or .parquet, or to a folder as npy or twr")
    settings = EncodeSettings(codebooks, entropy, None, channel, beam)
    job = Job([], model, settings, format, jobs, cluster, force, observer or Observer())
    return encode_once(rows, ListOptions(**list_options), job, out, is_folder)
