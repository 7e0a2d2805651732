"""`eval`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ...codec import InputError, Model
from ...codec.arrays import Floats
from ...codec.audio.reading import find_audio
from ...codec.errors import require_extra
from ...codec.files.corpus.batch import gather
from . import options
from .console import Bar, print_table, printable, say
from .plots import Plot, check_plot, save_plot

if TYPE_CHECKING:
    from ...codec.evaluation.report import Result, Scores

_TRAINED_ON_THE_SCORES = (
    "PESQ and STOI flatter {}: its training loss had terms modelled on both. "
    "--judges voice,words are independent of it."
)


def evaluate(
    files: Annotated[list[Path], Argument(readable=False, help="Speech clips, or folders.")],
    codebooks: Annotated[
        str | None, Option(help="Counts to score. Default: 4,8,12,16; for Mimi 8,16,32.")
    ] = None,
    beam: options.Beam = 1,
    judges: Annotated[
        str | None, Option(help="More scores: any of naturalness,voice,words; or all.")
    ] = None,
    against: Annotated[
        list[str] | None, Option(metavar="MODEL", help="Also score this model. May be repeated.")
    ] = None,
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
    per_clip: Annotated[
        bool, Option("--per-clip", help="Also give each clip's own scores.")
    ] = False,
    as_json: options.Json = False,
    plot: Plot = None,
    force: options.Force = False,
    *,
    runtime: options.ModelOptions,
) -> None:
    """Score a model's speech quality: bitrate, PESQ-WB, STOI, DNSMOS and optional judges."""
    require_extra("eval", "eval", "pesq", "pystoi", "speechmos", "librosa")
    from ...codec.evaluation import codecs, report
    from ...codec.evaluation.conditions import CONDITIONS
    from ...codec.evaluation.judges import load_judges

    for_quality = (plot, conditions, codebooks, beam > 1, judges, against, per_clip)
    if (loss or speech_end) and any(for_quality):
        raise InputError(
            "--plot, --conditions, --codebooks, --beam, --judges, --against and --per-clip are "
            "for the quality scores"
        )
    check_plot(plot, force)
    paths = [path for path, _ in gather(files, find_audio)]
    clips = report.read_clips(paths, lambda note: say(f"note: {note}"))
    model = runtime.load(or_mini=True)
    about = {"model": model.name, "fingerprint": model.fingerprint, "clips": len(clips)}
    if loss or speech_end:
        _print_prior_scores(about, _score_prior(model, clips, loss, speech_end), as_json)
        return

    counts = codecs.usual_codebooks(model) if codebooks is None else _parse_counts(codebooks)
    settings = [codecs.ours(model, count, beam) for count in counts]
    main = codecs.ours(
        model, model.default_codebooks if model.default_codebooks in counts else counts[-1], beam
    )
    others = [
        replace(runtime, model=name, prior=None).load(or_mini=False) for name in against or ()
    ]
    for other in others:
        theirs = codecs.usual_codebooks(other) if codebooks is None else counts
        settings += [codecs.ours(other, count, beam) for count in theirs]
    if rivals:
        found, notes = codecs.rivals()
        settings += found
        for note in notes:
            say(f"note: {note}")
    loaded_judges = load_judges(_split(judges)) if judges is not None else {}
    trials = [(setting, "clean") for setting in (*settings, codecs.UNCODED)]
    trials += [(main, condition) for condition in CONDITIONS if conditions]

    results: list[Result] = []
    with Bar() as bar:
        for result in report.evaluate(clips, trials, loaded_judges):
            results.append(result)
            bar.show("scoring", len(results), len(trials))
    notes = [_TRAINED_ON_THE_SCORES.format(m.name) for m in (model, *others) if m.config.spectral]
    if as_json:
        rows = [_as_json(result, per_clip) for result in results]
        print(json.dumps(about | {"results": rows, "notes": notes}, indent=2))
    else:
        _print_results(results, per_clip, notes)
    if plot:
        from ...codec.evaluation.picture import draw

        clip = next(iter(clips.values()))
        decoded, _ = main.run(clip)
        save_plot(draw(results, clip, decoded, f"{main.codec}, {main.setting}"), plot)


def _split(text: str) -> list[str]:
    return [item.strip().lower() for item in text.split(",")]


def _parse_counts(text: str) -> list[int]:
    if not all(item.isdecimal() for item in _split(text)):
        raise InputError(f"--codebooks takes counts such as 4,8,16, not {text!r}")
    return sorted(set(map(int, _split(text))))


def _as_json(result: "Result", per_clip: bool) -> dict[str, Any]:
    row = asdict(result)
    clips = [{"clip": str(path), **scores} for path, scores in row.pop("clips").items()]
    row |= row.pop("scores") | {"spread": result.spread}
    return row | {"per_clip": clips} if per_clip else row


def _print_results(results: list["Result"], per_clip: bool, notes: list[str]) -> None:
    from ...codec.evaluation.report import MEASURES

    def cells(scores: "Scores", spread: "Scores") -> list[str]:
        def cell(name: str) -> str:
            known = (value for value in (scores[name], spread.get(name)) if value is not None)
            return " ± ".join(format(value, MEASURES[name][1]) for value in known) or "-"

        return [*map(cell, scores)]

    titles = [MEASURES[name][0] for name in results[0].scores]
    table: list[list[object]] = [["codec", "speech", "bit/s", *titles]]
    clip_table: list[list[object]] = [["clip", "codec", "speech", *titles]]
    for result in results:
        label = [f"{result.codec}, {result.setting}", result.condition]
        table.append([*label, result.bitrate, *cells(result.scores, result.spread)])
        clip_table += [[path, *label, *cells(own, {})] for path, own in result.clips.items()]
    if per_clip:
        print_table(clip_table)
        print()
    print_table(table)
    if (clips := len(results[0].clips)) > 1:
        print(f"Each score is over {clips} clips, ± its standard deviation from clip to clip.")
    for note in notes:
        print(printable(note))


Tables = dict[str, list[dict[str, Any]]]


def _score_prior(model: Model, clips: dict[Path, Floats], loss: bool, speech_end: bool) -> Tables:
    from ...codec.evaluation import concealment, turns

    tables: Tables = {}
    if speech_end:
        tables["speech_end"] = [*map(asdict, turns.evaluate_turns(model, clips.values()))]
    if loss:
        rows = tables["loss"] = []
        with Bar() as bar:
            for result in concealment.evaluate_loss(model, clips):
                rows.append(asdict(result))
                bar.show("scoring", len(rows), len(concealment.PATTERNS) * len(concealment.METHODS))
    return tables


def _print_prior_scores(about: dict[str, Any], tables: Tables, as_json: bool) -> None:
    if as_json:
        print(json.dumps(about | tables, indent=2))
        return
    for rows in tables.values():
        print_table([list(rows[0]), *(list(row.values()) for row in rows)])
