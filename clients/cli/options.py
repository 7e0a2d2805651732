"""Options that several commands share, and how they choose a model."""

import inspect
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Self

from typer import BadParameter, Option

from ...codec import DownloadError, Model, load
from ...codec.dsp.beam_search import MAX_BEAM
from ...codec.spec.registry import BUNDLED, MODEL_VARIABLE
from ...codec.wire.packet_loss import MAX_BURST, MAX_LOSS
from .console import say


def _share(text: str) -> float:
    """`5%`, `0.05`, or a bare `5`, which can only be a percentage."""
    try:
        number = float(str(text).removesuffix("%"))
    except ValueError:
        number = -1
    share = number / 100 if str(text).endswith("%") or number >= 1 else number
    if not 0 <= share <= MAX_LOSS:
        raise BadParameter(f"give a share from 0 to {MAX_LOSS:.0%}, such as 5%, not {text!r}")
    return share


MODEL_CHOICES = "nano, kyutai/mimi, mini, qwen3, snac or a path."
ModelName = Annotated[
    str | None,
    Option(
        "--model",
        "-m",
        help=f"{MODEL_CHOICES} Default: $TONEWIRE_MODEL, or nano.",
    ),
]
Backend = Annotated[
    str | None, Option(help="What runs the model: native (our C engine), onnx, torch or coreml.")
]
Threads = Annotated[int | None, Option(min=1, help="CPU threads for the model.")]
Device = Annotated[str, Option(help="cpu, cuda or mps. The last two use torch.")]
Precision = Annotated[
    str,
    Option(
        help="fp32 is exact. compact is faster, with nearly the same codes. Or int16, int8, fp16."
    ),
]
ComputeUnits = Annotated[
    str | None, Option(help="For coreml: all (the default), cpu_only, cpu_and_gpu or cpu_and_ne.")
]
Prior = Annotated[
    str | None,
    Option(
        help="The small model that predicts codes: a path, or recurrent. Default: the codec's own."
    ),
]
Entropy = Annotated[
    bool, Option("--entropy", help="Store the same codes in about a sixth fewer bytes.")
]
Loss = Annotated[
    float, Option(parser=_share, metavar="SHARE", help="Simulate losing frames: 5% or 0.05.")
]
Burst = Annotated[int, Option(min=1, max=MAX_BURST, help="Frames in each gap of --loss.")]
Codebooks = Annotated[
    int | None,
    Option(help="Codes for each frame (about 80 ms): more sound better. Default: 16, or SNAC's 7."),
]
Beam = Annotated[
    int,
    Option(
        min=1,
        max=MAX_BEAM,
        help="How many choices of codes to try. 16 sounds better, but speech models need 1.",
    ),
]
Force = Annotated[bool, Option("--force", "-f", help="Replace existing output.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Url = Annotated[str, Option(help="The server's address.")]
Token = Annotated[
    str | None, Option(envvar="TONEWIRE_TOKEN", help="The server's token, or a ticket.")
]
Room = Annotated[str | None, Option(help="Publish to this room, and get no audio back.")]
LocalCodec = Annotated[
    bool, Option("--local-codec", help="Run the codec here: only codes cross the network.")
]
LocalModel = Annotated[
    str | None,
    Option("--model", "-m", help="For --local-codec (default: the server's), or a token array."),
]
Reconnect = Annotated[float, Option(min=0, max=1e9, help="Seconds to redial a lost server for.")]
SpeechEnd = Annotated[bool, Option("--speech-end", help="Say when the talker has stopped.")]
AudioDevice = Annotated[str | None, Option(help="Its number, or part of its name.")]
Playback = Annotated[bool, Option(help="Play the decoded audio.")]
BufferMs = Annotated[
    float, Option(min=0, max=5000, help="Sound to keep in hand against an uneven network.")
]
Seconds = Annotated[
    float | None, Option(min=0, max=1e9, help="Stop after so long. Default: at Ctrl-C.")
]
CaFile = Annotated[Path | None, Option(help="Trust this certificate for wss:// addresses.")]


@dataclass(frozen=True)
class ModelOptions:
    """Which model to run, and how. A command that takes one gets each field as an option."""

    model: ModelName = None
    backend: Backend = None
    threads: Threads = None
    device: Device = "cpu"
    precision: Precision = "fp32"
    prior: Prior = None
    compute_units: ComputeUnits = None

    def load(self, *, or_mini: bool) -> Model:
        """With `or_mini`, the bundled model stands in for a default one that cannot be fetched.

        That is never for a command that stores codes: which model made them is the user's choice.
        """
        try:
            return load(**asdict(self))
        except DownloadError as error:
            if self.model or os.environ.get(MODEL_VARIABLE):
                raise
            if not or_mini:
                hint = f"to use the bundled model, pass --model {BUNDLED.name}"
                raise DownloadError(f"{error}; {hint}") from error
            say(f"note: using the bundled model {BUNDLED.name} ({error})")
            return replace(self, model=BUNDLED.name).load(or_mini=False)

    def with_default_threads(self, threads: int | None) -> Self:
        return replace(self, threads=self.threads or threads)

    def spec(self, loaded: Model) -> str:
        """What makes another process load the model that `load` gave."""
        return self.model or os.environ.get(MODEL_VARIABLE) or loaded.name


@dataclass(frozen=True)
class LiveModelOptions(ModelOptions):
    """The same for the server and the live commands, where each frame has a deadline."""

    precision: Precision = "compact"


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each dataclass parameter of `command` as the options that are its fields."""
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, parameter in inspect.signature(command).parameters.items():
        group = parameter.annotation
        if isinstance(group, type) and is_dataclass(group):
            groups[name] = group
            parameters += inspect.signature(group).parameters.values()
        else:
            parameters.append(parameter)

    def run(**given: object) -> None:
        built = {
            name: group(**{field.name: given.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**given, **built)

    run.__name__ = command.__name__
    run.__doc__ = command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return run
