"""`encode`, `decode` and `info`."""

import json
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ...codec import InputError, files
from ...codec.corpus.encode import output_format
from ...codec.files.info import describe_loss
from . import options
from .console import FileProgress, printable, say

Output = Annotated[
    Path | None, Option("--output", "-o", help="A file, a folder, or -. Default: beside the input.")
]
Jobs = Annotated[int, Option("--jobs", "-j", min=1, help="Files to work on at once.")]


def encode(
    inputs: Annotated[
        list[Path], Argument(readable=False, help="Audio files, folders, JSONL manifests, or -.")
    ],
    output: Output = None,
    codebooks: options.Codebooks = None,
    bitrate: Annotated[str | None, Option(help="Such as 2000, 2k or 1.5kbps.")] = None,
    entropy: options.Entropy = False,
    format: Annotated[str | None, Option(help="twr, npy or jsonl. Default: by -o, or twr.")] = None,
    raw: Annotated[bool, Option("--raw", help="The input is PCM with no header.")] = False,
    rate: Annotated[int | None, Option("--rate", "--sample-rate", help="For --raw, in Hz.")] = None,
    channels: Annotated[int | None, Option(help="For --raw.")] = None,
    encoding: Annotated[str | None, Option(help="For --raw: s16le (default), f32le, ...")] = None,
    jobs: Annotated[
        int | None,
        Option("--jobs", "-j", min=1, help="Files at once. Default: 1, or one a CPU with --ray."),
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Encode on this Ray cluster; local starts one.")
    ] = None,
    force: options.Force = False,
    *,
    runtime: options.ModelOptions,
) -> None:
    """Encode audio to .twr, or to .npy or .jsonl tokens."""
    if bitrate is not None and codebooks is not None:
        raise InputError("give --codebooks or --bitrate, not both")
    layout = None
    if raw and rate is not None and channels is not None:
        layout = files.RawFormat(rate, channels, encoding or "s16le")
    elif raw or (rate, channels, encoding) != (None, None, None):
        raise InputError("raw PCM takes all of --raw, --rate and --channels")
    names_model = output_format(inputs, output, format) == "twr"
    chosen = _share_cores(runtime, jobs or 1).load(or_mini=names_model)
    if bitrate is not None:
        codebooks = files.codebooks_for_bitrate(chosen, bitrate)
    with ExitStack() as stack:
        bar, cluster = FileProgress(), None
        if ray is not None:
            how = asdict(replace(runtime, model=runtime.spec(chosen)))
            cluster = stack.enter_context(files.RayCluster(ray, actors=jobs, **how))
        batch = files.encode_files(
            chosen,
            inputs,
            output,
            codebooks=codebooks,
            entropy=entropy,
            format=format,
            raw=layout,
            jobs=jobs or 1,
            cluster=cluster,
            force=force,
            observer=bar,
        )
        _work_through(batch, bar, "encoded")


def decode(
    inputs: Annotated[
        list[Path], Argument(readable=False, help=".twr, .npy or .jsonl files, folders, or -.")
    ],
    output: Output = None,
    format: Annotated[str, Option(help="Where -o is no file: wav, flac, ogg, npy, ...")] = "wav",
    salvage: Annotated[bool, Option("--salvage", help="Conceal damage and go on.")] = False,
    jobs: Jobs = 1,
    force: options.Force = False,
    *,
    runtime: options.ModelOptions,
) -> None:
    """Decode to audio, at the source's rate, channels and length."""
    finder = files.ModelFinder(**asdict(_share_cores(runtime, jobs)))
    bar = FileProgress()
    batch = files.decode_files(
        inputs, output, finder, format=format, salvage=salvage, jobs=jobs, force=force, observer=bar
    )
    _work_through(batch, bar, "decoded")


def info(
    file: Annotated[Path, Argument(readable=False, help="A .twr file, or -.")],
    as_json: options.Json = False,
) -> None:
    """Describe a .twr file and check its integrity."""
    found = files.file_info(file)
    header, problems = found.header, [describe_loss(found.header, loss) for loss in found.losses]
    if as_json:
        totals = ("version", "frames", "samples", "seconds", "size_bytes", "bitrate")
        fields = asdict(header) | {name: getattr(found, name) for name in totals}
        print(json.dumps(fields | {"intact": not problems, "problems": problems}, indent=2))
    else:
        samples = "" if found.samples is None else f", {found.samples} samples"
        bitrate = "" if found.bitrate is None else f", {found.bitrate:.0f} bit/s"
        print(f"model      {printable(header.model)} ({header.fingerprint})")
        if header.prior_fingerprint:
            print(f"prior      {header.prior_fingerprint}")
        print(f"source     {header.sample_rate} Hz, {header.channels} ch")
        print(f"duration   {found.seconds:.3f} s{samples}")
        print(f"codes      {found.frames} frames of {header.codebooks}")
        print(f"size       {found.size_bytes} bytes{bitrate} (format {found.version})")
        print(f"integrity  {'; '.join(problems) or 'ok'}")
    if problems:
        say(f"tonewire: {file}: {found.losses[0].cause}; decode --salvage keeps the rest")
        raise Exit(1)


def _share_cores(runtime: options.ModelOptions, jobs: int) -> options.ModelOptions:
    return runtime.with_default_threads(1 if jobs > 1 else None)  # the jobs already fill the cores


def _work_through(batch: files.Batch, bar: FileProgress, verb: str) -> None:
    bar.files, failed, skipped = batch.size, 0, 0
    with bar:
        for outcome in batch:
            bar.finished(outcome.source)
            skipped += outcome.skipped
            if outcome.error:
                failed += 1
                say(f"tonewire: {outcome.error}")
    if batch.size > 1 or skipped:
        say(f"{batch.size - failed - skipped} {verb}, {skipped} already done, {failed} failed")
    if failed:
        raise Exit(1)
