"""`train codec`, `train prior` and `train corpus`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from ...assets import MINI_FOLDER
from ...codec.errors import require_extra
from . import options
from .console import Bar, say

if TYPE_CHECKING:
    from ...codec.training.budget import Progress
    from ...codec.training.prior_run import PriorRun
    from ...codec.training.run import Run

app = Typer(help="Train a model or a prior on your own audio.", rich_markup_mode=None)

AudioDir = Annotated[Path, Argument(readable=False, help="A folder of recordings.")]
Minutes = Annotated[float, Option(help="The budget, over all resumptions.")]
Seed = Annotated[int, Option(min=0, max=2**32)]


@app.command()
def codec(
    audio_dir: AudioDir,
    output: Annotated[Path, Option("--output", "-o", help="The model's folder. A rerun resumes.")],
    start: Annotated[str | None, Option("--from", help="Fine-tune this: mini or a folder.")] = None,
    minutes: Minutes = 60,
    decoder_only: Annotated[
        bool,
        Option("--decoder-only", help="Keep what codes mean, and so the fingerprint."),
    ] = False,
    batch: Annotated[int, Option(min=1, help="Crops of 1.1 s in a step.")] = 32,
    learning_rate: Annotated[
        float | None, Option(min=0, max=1, help="Default: 2e-3, or 6e-4 with --from.")
    ] = None,
    compile: Annotated[
        bool, Option("--compile", help="Faster steps after minutes of torch.compile.")
    ] = False,
    seed: Seed = 0,
    device: options.Device = "cpu",
    threads: options.Threads = None,
) -> None:
    """Train or fine-tune a speech codec of mini's kind."""
    _set_up_torch(threads)
    from ...codec.spec.checkpoint import read_checkpoint
    from ...codec.spec.registry import locate
    from ...codec.training.run import Run, Settings

    settings = Settings(minutes, batch, decoder_only, device, compile, seed, learning_rate)
    run = Run(output, settings, read_checkpoint(locate(start)[1]) if start else None)
    _train(run, audio_dir, run.config.sample_rate, minutes)
    say(f"done after {run.progress.steps} steps; use it with --model {output}")


@app.command()
def prior(
    audio_dir: AudioDir,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Its folder. Default: MODEL-prior. A rerun resumes."),
    ] = None,
    start: Annotated[str | None, Option("--from", help="Fine-tune this: mini or a path.")] = None,
    minutes: Minutes = 20,
    seed: Seed = 0,
    model: options.ModelName = None,
    backend: options.Backend = None,
    threads: options.Threads = None,
    device: options.Device = "cpu",
) -> None:
    """Fit a prior to a model's codes, for --entropy, concealment and the end of speech."""
    _set_up_torch(threads)
    from ...codec.spec.prior_file import read_prior
    from ...codec.training.prior_run import PriorRun

    chosen = options.ModelOptions(model, backend, threads, device).load(or_mini=False)
    folder = output or Path(f"{chosen.name}-prior")
    first = read_prior(MINI_FOLDER if start == "mini" else Path(start)) if start else None
    run = PriorRun(folder, chosen, minutes, device, seed, first)
    _train(run, audio_dir, chosen.sample_rate, minutes)
    say(f"done after {run.progress.steps} steps; use it with --prior {folder}")


@app.command()
def corpus(folder: Annotated[Path, Argument(help="Gets train/ and test/.")]) -> None:
    """Download mini's training corpus and test clips from Debian's packages."""
    from ...codec.training.debian import build_corpus

    build_corpus(folder, lambda package: say(f"fetching {package}"))


def _set_up_torch(threads: int | None) -> None:
    require_extra("train", "training", "torch", "scipy")
    import torch

    if threads:
        torch.set_num_threads(threads)
    torch.set_flush_denormal(True)


def _train(run: "Run | PriorRun", audio_dir: Path, sample_rate: int, minutes: float) -> None:
    from ...codec.training.corpus import read_corpus

    corpus = read_corpus(audio_dir, sample_rate, say)
    resuming = f"; resuming at step {run.progress.steps}" if run.progress.steps else ""
    say(f"{corpus.minutes:.1f} minutes of audio{resuming}")
    told = run.progress.validation_loss

    def report(progress: "Progress") -> None:
        nonlocal told
        state = f"step {progress.steps}, loss {progress.loss:.3f}" if progress.steps else "encoding"
        bar.show(state, progress.seconds, 60 * minutes)
        if progress.validation_loss != told:
            told = progress.validation_loss
            say(f"{progress.seconds / 60:.1f} min: {state}, validation {told:.3f}; saved")

    with Bar() as bar:
        try:
            run.train(corpus, report)
        except KeyboardInterrupt:
            if run.progress.steps:
                run.save()
                say(f"stopped at step {run.progress.steps}; the same command resumes")
            raise
