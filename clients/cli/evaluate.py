"""`eval`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ...codec import InputError, Model
from ...codec.arrays import Floats
from ...codec.audio.reading import find_audio
from ...codec.corpus.tasks import gather
from ...codec.errors import require_extra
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
    loss: Annotated[
        bool, Option("--loss", help="Score concealment of lost frames, and nothing else.")
    ] = False,
    speech_end: Annotated[
        bool, Option("--speech-end", help="Score the end-of-speech detector, and nothing else.")
    ] = False,
    as_json: options.Json = False,
    plot: Plot = None,
    force: options.Force = False,
    *,
    runtime: options.ModelOptions,
) -> None:
    """Score a model's speech quality: bitrate, PESQ-WB, STOI and DNSMOS."""
    require_extra("eval", "eval", "pesq", "pystoi", "speechmos", "librosa")
    from ...codec.evaluation import codecs, report
    from ...codec.evaluation.conditions import CONDITIONS

    check_plot(plot, force)
    clips = report.read_clips([path for path, _ in gather(files, find_audio)])
    chosen = runtime.load(or_mini=True)
    about = {"model": chosen.name, "fingerprint": chosen.fingerprint, "clips": len(clips)}
    if loss or speech_end:
        if plot or conditions or codebooks:
            raise InputError("--plot, --conditions and --codebooks are for the quality scores")
        tables = _score_prior(chosen, clips, loss, speech_end)
        if as_json:
            print(json.dumps(about | tables, indent=2))
        for rows in () if as_json else tables.values():
            print_table([[*rows[0]], *([*row.values()] for row in rows)])
        return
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
        print(json.dumps(about | {"results": [asdict(result) for result in results]}, indent=2))
    else:
        lines = [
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
        print_table([["codec", "speech", "bit/s", "PESQ-WB", "STOI", "DNSMOS"], *lines])
    if plot:
        from ...codec.evaluation.picture import draw

        clip, best = next(iter(clips.values())), ours[-1]
        save_plot(draw(results, clip, best.run(clip)[0], f"{best.codec}, {best.setting}"), plot)


def _score_prior(
    model: Model, clips: dict[Path, Floats], loss: bool, speech_end: bool
) -> dict[str, list[dict[str, Any]]]:
    from ...codec.evaluation import concealment, turns

    tables: dict[str, list[dict[str, Any]]] = {}
    if speech_end:
        tables["speech_end"] = [*map(asdict, turns.evaluate_turns(model, clips.values()))]
    with Bar() as bar:
        for result in concealment.evaluate_loss(model, clips) if loss else ():
            tables.setdefault("loss", []).append(asdict(result))
            total = len(concealment.PATTERNS) * len(concealment.METHODS)
            bar.show("scoring", len(tables["loss"]), total)
    return tables
