"""`info`."""

import json
import math
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ...codec import FileError, TonewireError
from ...codec.audio.discovery import visible_files
from ...codec.audio.tags import chapters_in, clock
from ...codec.files import FileInfo, TokenInfo, file_info, token_info
from ...codec.files.corpus.batch import INDEX_FILE
from ...codec.files.info import describe_loss
from ...codec.system.paths import extension, require_regular
from . import options
from .console import print_table, printable, say

_TOKEN_FORMATS = ("npy", "jsonl", "parquet", "npz", "safetensors")


def info(
    file: Annotated[
        list[Path],
        Argument(
            readable=False, metavar="PATH...", help=".twr files, tables or arrays, folders, or -."
        ),
    ],
    codebooks: Annotated[
        int | None, Option(help="Codes in each frame, if an array's shape leaves that in doubt.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Describe .twr files and check them, or count tokens. The exit status is 1 for any damage."""
    found = [pair for given in file for pair in _expand(given)]
    tokens = [path for path, _ in found if extension(path) in _TOKEN_FORMATS]
    if len(tokens) == len(found):
        _describe_tokens(token_info(tokens, codebooks), as_json)
        return
    if tokens:
        raise FileError(f"{tokens[0]}: holds tokens, which are described apart from .twr files")
    if len(file) == 1 and not os.path.isdir(file[0]):
        is_intact = _describe_one(file[0], as_json)
    else:
        is_intact = _describe_many(found, as_json)
    if not is_intact:
        raise Exit(1)


def _describe_tokens(found: TokenInfo, as_json: bool) -> None:
    models = [{"model": m, "fingerprint": f, "rows": n} for (m, f), n in found.models.items()]
    hours = None if found.seconds is None else found.seconds / 3600
    if as_json:
        print(
            json.dumps(
                asdict(replace(found, models={})) | {"hours": hours, "models": models}, indent=2
            )
        )
        return
    for (name, fingerprint), rows in found.models.items():
        share = f", in {rows} rows" if len(models) > 1 else ""
        model = f"{name} ({fingerprint})" if fingerprint else "not recorded"
        print(f"model      {printable(model)}{share}")
    print(f"rows       {found.rows}")
    print(
        "duration  ", "not recorded" if hours is None else f"{hours:.4g} h ({found.seconds:.1f} s)"
    )
    lost = f", of which {found.lost_frames} are lost" if found.lost_frames else ""
    print(f"codes      {found.frames} frames of {len(found.codebooks)}{lost}\n")
    lines = [
        (number, use.used, f"{use.entropy_bits:.2f}", f"{use.top_share:.1%}")
        for number, use in enumerate(found.codebooks, 1)
    ]
    print_table([("codebook", "codes used", "entropy (bits)", "commonest"), *lines])


def _describe_one(path: Path, as_json: bool) -> bool:
    found = file_info(path)
    header = found.header
    if as_json:
        print(json.dumps(_facts(found), indent=2))
    else:
        samples = "" if found.samples is None else f", {found.samples} samples"
        bitrate = "" if found.bitrate is None else f", {found.bitrate:.0f} bit/s"
        print(f"model      {printable(header.model)} ({header.fingerprint})")
        if header.prior_fingerprint:
            print(f"prior      {header.prior_fingerprint}")
        for name, text in header.tags:
            if not name.startswith("CHAPTER"):
                print(f"{printable(name):<10} {printable(text)}")
        for start_ms, title in chapters_in(header.tags):
            print(f"chapter    {clock(start_ms)} {printable(title)}")
        print(f"source     {header.sample_rate} Hz, {header.channels} ch")
        print(f"duration   {found.seconds:.3f} s{samples}")
        print(
            f"codes      {found.frames} frames of {header.codebooks}, {header.code_bits} bits each"
        )
        print(f"size       {found.size_bytes} bytes{bitrate} (format {found.version})")
        print(f"integrity  {'; '.join(_problems(found)) or 'ok'}")
    if found.losses:
        say(f"tonewire: {path}: {found.losses[0].cause}; decode --salvage keeps the rest")
    return not found.losses


def _describe_many(files: list[tuple[Path, bool]], as_json: bool) -> bool:
    reports: list[dict[str, Any]] = []
    for path, is_found in files:
        try:
            if is_found:
                require_regular(path)
            facts = _facts(file_info(path))
            problems = [f"{path}: {problem}" for problem in facts["problems"]]
        except TonewireError as error:
            problems = [str(error)]
            facts = {"intact": False, "problems": problems}
        for problem in problems:
            say(f"tonewire: {problem}")
        reports.append({"path": str(path)} | facts)
    if as_json:
        print(json.dumps(reports, indent=2))
    else:
        columns = ("file", "model", "seconds", "codebooks", "bytes", "integrity")
        print_table([columns, *map(_table_row, reports)])
    damaged = sum(not report["intact"] for report in reports)
    seconds = math.fsum(report.get("seconds", 0) for report in reports)
    say(f"{len(reports)} files, {seconds:.1f} s, {damaged} damaged")
    return not damaged


def _expand(given: Path) -> list[tuple[Path, bool]]:
    """Each file, and whether it was found in a folder: its .twr files, or else its tokens."""
    if not os.path.isdir(given):
        return [(given, False)]
    files = [path for path in visible_files(given) if path.name != INDEX_FILE]
    for formats in (["twr"], _TOKEN_FORMATS[:3]):
        found = (p for p in files if extension(p) in formats and not p.name.endswith(".ref.npy"))
        if pairs := [(path, True) for path in found]:
            return pairs
    raise FileError(f"{given}: holds no .twr file, and no tokens")


def _problems(found: FileInfo) -> list[str]:
    return [describe_loss(found.header, loss) for loss in found.losses]


def _facts(found: FileInfo) -> dict[str, Any]:
    totals = ("version", "frames", "samples", "seconds", "size_bytes", "bitrate")
    facts = asdict(found.header) | {name: getattr(found, name) for name in totals}
    return facts | {
        "tags": dict(found.header.tags),
        "intact": not found.losses,
        "problems": _problems(found),
    }


def _table_row(report: dict[str, Any]) -> tuple[object, ...]:
    if "model" not in report:
        return report["path"], "", "", "", "", "unreadable"
    return (
        report["path"],
        report["model"],
        f"{report['seconds']:.2f}",
        report["codebooks"],
        report["size_bytes"],
        "ok" if report["intact"] else "damaged",
    )
