"""`eval`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...codec import InputError
from ...codec.errors import require_extra
from ...codec.files.audio import find_audio
from ...codec.files.batch import gather
from . import options
from .console import Bar, print_table, say
from .plots import Plot, check_plot, save_plot


def evaluate(
    files: Annotated[list[Path], Argument(readable=False, help="Speech clips, or folders.")],
    codebooks: Annotated[str | None, Option(help="Counts to score. Default: 4,8,12,16.")] = None,
    rivals: Annotated[bool, Option(help="Also score Opus and Codec 2, if installed.")] = True,
    conditions: Annotated[
        bool, Option("--conditions", help="Also score quiet, noisy, echoing and telephone speech.")
    ] = False,
    as_json: options.Json = False,
    plot: Plot = None,
    force: options.Force = False,
    model: options.ModelName = None,
    backend: options.Backend = None,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
) -> None:
    """Score a model's speech quality: bitrate, PESQ-WB, STOI and DNSMOS."""
    require_extra("eval", "eval", "pesq", "pystoi", "speechmos", "librosa")
    from ...codec.quality import codecs, report
    from ...codec.quality.conditions import CONDITIONS

    check_plot(plot, force)
    clips = report.read_clips([path for path, _ in gather(files, find_audio)])
    chosen = options.choose_model(model, backend, threads, device, precision, or_mini=True)
    counts = {*range(4, chosen.codebooks, 4), chosen.codebooks}
    if codebooks is not None:
        if not all(count.strip().isdecimal() for count in codebooks.split(",")):
            raise InputError(f"--codebooks takes counts such as 4,8,16, not {codebooks!r}")
        counts = set(map(int, codebooks.split(",")))
    ours = [codecs.ours(chosen, count) for count in sorted(counts)]
    others, notes = codecs.rivals() if rivals else ([], [])
    for note in notes:
        say(f"note: {note}")
    trials = [(contender, "clean") for contender in ours + others]
    trials += [(ours[-1], condition) for condition in CONDITIONS if conditions]

    results: list[report.Result] = []
    with Bar() as bar:
        for result in report.evaluate(clips, trials):
            results.append(result)
            bar.show("scoring", len(results), len(trials))
    if as_json:
        about = {"model": chosen.name, "fingerprint": chosen.fingerprint, "clips": len(clips)}
        print(json.dumps(about | {"results": [asdict(result) for result in results]}, indent=2))
    else:
        rows = [
            [
                f"{r.codec}, {r.setting}",
                r.condition,
                r.bitrate,
                f"{r.pesq:.2f}",
                f"{r.stoi:.3f}",
                f"{r.dnsmos:.2f}",
            ]
            for r in results
        ]
        print_table([["codec", "speech", "bit/s", "PESQ-WB", "STOI", "DNSMOS"], *rows])
    if plot:
        from ...codec.quality.picture import draw

        clip, best = next(iter(clips.values())), ours[-1]
        save_plot(draw(results, clip, best.run(clip)[0], f"{best.codec}, {best.setting}"), plot)
