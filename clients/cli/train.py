"""`train codec`, `train prior` and `train corpus`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from ...codec.errors import InputError, require_extra
from . import options
from .console import Bar, say

if TYPE_CHECKING:
    from ...codec.training.budget import Progress
    from ...codec.training.corpus import Corpus
    from ...codec.training.phase_run import PhaseRun
    from ...codec.training.prior_run import PriorRun
    from ...codec.training.run import CodecRun

_PHASE_SHARE = 0.1  # of the budget of `train codec`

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
    phase_only: Annotated[
        bool,
        Option("--phase-only", help="Train only the phase network, of the model in -o or --from."),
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
    """Train or fine-tune a speech codec of mini's kind, and then its phase network."""
    _set_up_torch(threads)
    from ...codec.spec import phase
    from ...codec.spec.checkpoint import read_checkpoint
    from ...codec.spec.registry import locate
    from ...codec.training.phase_run import PhaseRun, copy_model
    from ...codec.training.run import CodecRun, Settings

    first = read_checkpoint(locate(start)[1]) if start else None
    if phase_only:
        if decoder_only or compile or learning_rate is not None:
            raise InputError("--decoder-only, --compile and --learning-rate are for the codec")
        if first:
            copy_model(first, output)
        phase_run = PhaseRun(output, minutes, device, seed)
        _train_phase(phase_run, _read_corpus(audio_dir, phase_run.config.sample_rate), output)
        return

    has_phase = first is None or phase.fits(first.config)
    phase_minutes = _PHASE_SHARE * minutes if has_phase else 0
    settings = Settings(
        minutes - phase_minutes, batch, decoder_only, device, compile, seed, learning_rate
    )
    run = CodecRun(output, settings, first)
    speech = _read_corpus(audio_dir, run.config.sample_rate)
    _train(run, speech)
    if has_phase:
        say(f"the codec is done after {run.progress.steps} steps; now its phase network")
        _train_phase(PhaseRun(output, phase_minutes, device, seed), speech, output)
    else:
        say(f"done after {run.progress.steps} steps; use it with --model {output}")


@app.command()
def prior(
    audio_dir: AudioDir,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Its folder. Default: MODEL-prior. A rerun resumes."),
    ] = None,
    start: Annotated[
        str | None, Option("--from", help="Fine-tune this: mini, recurrent, kyutai/mimi or a path.")
    ] = None,
    backbone: Annotated[
        str | None,
        Option(help="transformer, or rwkv for a small state. Default: --from's, or transformer."),
    ] = None,
    minutes: Minutes = 20,
    seed: Seed = 0,
    model: options.ModelName = None,
    backend: options.Backend = None,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
) -> None:
    """Fit a prior to a model's codes, for --entropy, concealment and the end of speech."""
    _set_up_torch(threads)
    from ...codec.prior.loading import load_prior
    from ...codec.spec import registry
    from ...codec.training.prior_run import PriorRun

    chosen = options.ModelOptions(model, backend, threads, device, precision).load(or_mini=False)
    folder = output or Path(f"{chosen.name}-prior")
    known = registry.by_name(start)
    first = load_prior((known and known.prior) or start).checkpoint if start else None
    run = PriorRun(folder, chosen, minutes, device, seed, first, backbone)
    _train(run, _read_corpus(audio_dir, chosen.sample_rate))
    say(f"done after {run.progress.steps} steps; use it with --prior {folder}")


@app.command()
def corpus(
    folder: Annotated[Path, Argument(help="Gets train/, test/ and languages/.")],
    rate: Annotated[
        int, Option(min=8000, max=48000, help="Of the training speech: the model's own, in Hz.")
    ] = 16000,
) -> None:
    """Download the training corpus and test clips from Debian's packages."""
    from ...codec.training.debian import build_corpus

    build_corpus(folder, lambda package: say(f"fetching {package}"), rate)


def _set_up_torch(threads: int | None) -> None:
    require_extra("train", "training", "torch", "scipy")
    import torch

    if threads:
        torch.set_num_threads(threads)
    torch.set_flush_denormal(True)


def _read_corpus(audio_dir: Path, sample_rate: int) -> "Corpus":
    from ...codec.training.corpus import read_corpus

    speech = read_corpus(audio_dir, sample_rate, say)
    say(f"{speech.minutes:.1f} minutes of audio")
    return speech


def _train_phase(run: "PhaseRun", speech: "Corpus", output: Path) -> None:
    _train(run, speech)
    if not run.is_usable:
        say(
            "note: the phase network is too little trained to use, so the model keeps Griffin-Lim; "
            f"go on with `tonewire train codec AUDIO_DIR -o {output} --phase-only --minutes 10`"
        )
    say(f"done after {run.progress.steps} steps; use it with --model {output}")


def _train(run: "CodecRun | PhaseRun | PriorRun", speech: "Corpus") -> None:
    """Use up the run's budget, showing progress. Ctrl-C saves it."""
    if run.progress.seconds:
        say(f"resuming at {_position(run.progress)}")
    last_validation_loss = run.progress.validation_loss

    def report(progress: "Progress") -> None:
        nonlocal last_validation_loss
        state = f"step {progress.steps}, loss {progress.loss:.3f}" if progress.steps else "encoding"
        bar.show(state, progress.seconds, run.budget_seconds)
        if progress.validation_loss != last_validation_loss:
            last_validation_loss = progress.validation_loss
            minutes = progress.seconds / 60
            say(f"{minutes:.1f} min: {state}, validation {last_validation_loss:.3f}; saved")

    with Bar() as bar:
        try:
            run.train(speech, report)
        except KeyboardInterrupt:
            if run.progress.seconds:
                run.save()
                say(f"stopped at {_position(run.progress)}; the same command resumes")
            raise


def _position(progress: "Progress") -> str:
    return f"step {progress.steps}" if progress.steps else f"{progress.seconds:.0f} s of encoding"
