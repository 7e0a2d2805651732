"""`encode` and `decode`."""

import os
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from ...codec import InputError, Model, files
from ...codec.audio.discovery import looks_like_audio, visible_files
from ...codec.audio.reading import check_seconds
from ...codec.files.corpus.lists.trees import SHARD_KINDS, list_kind
from ...codec.files.formats.array_file import is_array
from ...codec.files.formats.twr_file import is_twr, open_twr
from ...codec.system.paths import extension, is_stream
from . import options
from .console import FileProgress, say

Output = Annotated[
    Path | None, Option("--output", "-o", help="A file, a folder, or -. Default: beside the input.")
]
Salvage = Annotated[bool, Option("--salvage", help="Decode what is left of a damaged file.")]


def _seconds(text: str) -> float:
    """`90`, `1:30` or `0:01:30`."""
    seconds = 0.0
    try:
        for part in str(text).split(":", 2):
            seconds = 60 * seconds + check_seconds("a time", float(part))
    except ValueError as error:
        raise BadParameter(f"give seconds or a time such as 1:30, not {text!r}") from error
    return seconds


Start = Annotated[float, Option(parser=_seconds, metavar="TIME", help="Skip to 90, or to 1:30.")]
Duration = Annotated[
    float | None,
    Option(parser=_seconds, metavar="TIME", help="How much to decode. Default: to the end."),
]


@dataclass(frozen=True)
class ListOptions:
    """What settles a list that leaves room for doubt."""

    layout: Annotated[
        str | None, Option(help="kaldi, lhotse, ...; or audio, to ignore lists. Default: as found.")
    ] = None
    audio_column: Annotated[str | None, Option(help="A table's column of audio.")] = None
    audio_root: Annotated[
        Path | None, Option(readable=False, help="The folder that a list's paths start from.")
    ] = None
    columns: Annotated[
        str | None, Option(help="For a list with no header, such as audio,speaker,text.")
    ] = None
    quoting: Annotated[
        str | None, Option(help="csv if quotes enclose cells; none if they are text.")
    ] = None
    times: Annotated[
        str | None, Option(help="Start and end columns are seconds, ms or samples; or none.")
    ] = None
    first_channel: Annotated[
        str | None, Option(help="A column of channels counts from 0 or from 1; or none.")
    ] = None

    def as_keywords(self) -> dict[str, Any]:
        names = [name.strip() for name in self.columns.split(",")] if self.columns else None
        return asdict(self) | {"columns": names}


@dataclass(frozen=True)
class RawOptions:
    """The format of audio that has no header."""

    raw: Annotated[bool, Option("--raw", help="The input is PCM with no header.")] = False
    rate: Annotated[int | None, Option("--rate", "--sample-rate", help="For --raw, in Hz.")] = None
    channels: Annotated[int | None, Option(help="For --raw.")] = None
    encoding: Annotated[str | None, Option(help="For --raw: s16le (default), f32le, ...")] = None

    def as_format(self) -> files.RawFormat | None:
        if self.raw and self.rate is not None and self.channels is not None:
            return files.RawFormat(self.rate, self.channels, self.encoding or "s16le")
        if self != RawOptions():
            raise InputError("raw PCM takes all of --raw, --rate and --channels")
        return None


def encode(
    inputs: Annotated[
        list[Path],
        Argument(
            readable=False,
            help="Files of audio or codes; a corpus's lists, tables or archives; folders; or -.",
        ),
    ],
    output: Output = None,
    codebooks: options.Codebooks = None,
    bitrate: Annotated[
        str | None, Option(help="Bits a second, in place of --codebooks: 2000, 2k.")
    ] = None,
    beam: options.Beam = 1,
    entropy: options.Entropy = False,
    max_bytes: Annotated[
        int | None, Option(min=1, help="Write the best .twr file that fits in so many bytes.")
    ] = None,
    format: Annotated[
        str | None, Option(help="twr, npy, jsonl or parquet. Default: by -o, or twr.")
    ] = None,
    channel: Annotated[
        int | None, Option(help="One channel, counted from 1, in place of the mix.")
    ] = None,
    jobs: Annotated[
        int | None,
        Option("--jobs", "-j", min=1, help="Workers. Default: 1, or one a CPU with --ray."),
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Encode on this Ray cluster; local starts one.")
    ] = None,
    force: options.Force = False,
    *,
    lists: ListOptions,
    pcm: RawOptions,
    runtime: options.ModelOptions,
) -> None:
    """Encode audio to .twr, or to .npy, .jsonl or .parquet tokens."""
    if bitrate is not None and codebooks is not None:
        raise InputError("give --codebooks or --bitrate, not both")
    raw = pcm.as_format()
    shared = _share_cores(runtime, jobs or 1)

    model: Model | files.ModelFinder
    first = None if raw else _first_codes(inputs[0])
    if first and (bitrate is None or is_twr(first)):
        if ray is not None:
            raise InputError("--ray is for audio; the codes of a file are only copied")
        model = files.ModelFinder(**asdict(shared))
        if bitrate is not None:
            with open_twr(first) as file:
                codebooks = files.codebooks_for_bitrate(file.header, bitrate)
    else:
        model = shared.load(or_mini=False)
        if bitrate is not None:
            codebooks = files.codebooks_for_bitrate(model, bitrate)

    with ExitStack() as stack:
        bar = FileProgress()
        cluster = None
        if ray is not None and isinstance(model, Model):
            how = asdict(replace(runtime, model=runtime.spec(model)))
            cluster = stack.enter_context(files.RayCluster(ray, actors=jobs, **how))
        batch = files.encode_files(
            model,
            inputs,
            output,
            codebooks=codebooks,
            beam=beam,
            entropy=entropy,
            max_bytes=max_bytes,
            format=format,
            raw=raw,
            channel=channel,
            jobs=jobs or 1,
            cluster=cluster,
            force=force,
            observer=bar,
            **lists.as_keywords(),
        )
        _work_through(batch, bar, "encoded")


def decode(
    inputs: Annotated[
        list[Path],
        Argument(readable=False, help=".twr files, arrays or tables of codes, folders, or -."),
    ],
    output: Output = None,
    format: Annotated[
        str, Option(help="Unless -o names a file: wav, flac, opus, npy, ...")
    ] = "wav",
    start: Start = 0,
    duration: Duration = None,
    rate: Annotated[
        int | None, Option("--rate", "--sample-rate", help="In Hz. Default: the source's.")
    ] = None,
    codebooks: Annotated[
        int | None, Option(help="Codes in each frame, if an array's shape leaves that in doubt.")
    ] = None,
    bitrate: Annotated[
        str | None, Option(help="For .opus, .ogg and .mp3, such as 16k. Default: by the model.")
    ] = None,
    salvage: Salvage = False,
    jobs: Annotated[int, Option("--jobs", "-j", min=1, help="Files to work on at once.")] = 1,
    force: options.Force = False,
    *,
    runtime: options.ModelOptions,
) -> None:
    """Decode to audio, at the source's rate, channels and length."""
    bar = FileProgress()
    batch = files.decode_files(
        inputs,
        output,
        files.ModelFinder(**asdict(_share_cores(runtime, jobs))),
        format=format,
        salvage=salvage,
        start=start,
        duration=duration,
        rate=rate,
        codebooks=codebooks,
        bitrate=bitrate,
        jobs=jobs,
        force=force,
        observer=bar,
    )
    _work_through(batch, bar, "decoded")


def _first_codes(path: Path) -> Path | None:
    """`path` if it holds codes, or the first such file in a folder that offers nothing else."""
    if not os.path.isdir(path):
        return path if not list_kind(path) and (is_twr(path) or is_array(path)) else None
    first: dict[str, Path] = {}
    for each in visible_files(path):
        if extension(each) in ("twr", "npy"):
            first.setdefault(extension(each), each)
        elif looks_like_audio(each) or list_kind(each) in (*SHARD_KINDS, "scp"):
            return None
    return first.get("twr") or first.get("npy")


def _share_cores(runtime: options.ModelOptions, jobs: int) -> options.ModelOptions:
    return runtime.with_default_threads(1 if jobs > 1 else None)  # the jobs already fill the cores


class _Written:
    """Which outputs a run has made, in constant memory. A table is many recordings' output."""

    def __init__(self) -> None:
        self._last: Path | None = None
        self._folder = Path()
        self._count = 0
        self._earlier_bytes = 0

    def add(self, target: Path) -> None:
        if target == self._last or is_stream(target):
            return
        if self._last is None:
            self._folder = target.parent
        self._earlier_bytes += self._last_bytes()
        while not target.is_relative_to(self._folder) and self._folder.parent != self._folder:
            self._folder = self._folder.parent
        self._last = target
        self._count += 1

    def report(self) -> str:
        size = f"{self._earlier_bytes + self._last_bytes():,} bytes"
        if self._count > 1:
            return f"wrote {self._count} files in {self._folder} ({size})"
        return f"wrote {self._last} ({size})" if self._last else ""

    def _last_bytes(self) -> int:
        return os.path.getsize(self._last) if self._last and os.path.isfile(self._last) else 0


def _work_through(batch: files.Batch, bar: FileProgress, verb: str) -> None:
    bar.files = batch.size
    failed = 0
    skipped = 0
    written = _Written()
    with bar:
        for outcome in batch:
            bar.finished(outcome.source)
            skipped += outcome.skipped
            if outcome.error:
                failed += 1
                say(f"tonewire: {outcome.error}")
            elif not outcome.skipped:
                written.add(outcome.target)
    if report := written.report():
        say(report)
    if batch.size > 1 or skipped:
        say(f"{batch.size - failed - skipped} {verb}, {skipped} already done, {failed} failed")
    if failed:
        raise Exit(1)
