"""Options that several commands share, and how they choose a model."""

import os
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from ...codec import DownloadError, Model, load
from ...codec.spec.registry import MODEL_VARIABLE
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


ModelName = Annotated[
    str | None,
    Option("--model", "-m", help="nano, mini or a folder. Default: $TONEWIRE_MODEL, or nano."),
]
Backend = Annotated[str | None, Option(help="native, onnx, torch or coreml. Default: the fastest.")]
Threads = Annotated[int | None, Option(min=1, help="CPU threads for the model.")]
Device = Annotated[str, Option(help="cpu, cuda or mps. The last two use torch.")]
Precision = Annotated[str, Option(help="fp32; or, changing some codes, int8 (fp16 on coreml).")]
ComputeUnits = Annotated[
    str | None, Option(help="For coreml: all (the default), cpu_only, cpu_and_gpu or cpu_and_ne.")
]
Prior = Annotated[Path | None, Option(help="A prior from `train prior`. Default: the model's own.")]
Entropy = Annotated[bool, Option("--entropy", help="Entropy-code with the prior: fewer bytes.")]
Loss = Annotated[
    float, Option(parser=_share, metavar="SHARE", help="Simulate losing frames: 5% or 0.05.")
]
Burst = Annotated[int, Option(min=1, max=MAX_BURST, help="Frames in each gap of --loss.")]
Codebooks = Annotated[int | None, Option(help="Codes a frame, 1 to 16, at 125 bit/s each.")]
Force = Annotated[bool, Option("--force", "-f", help="Replace existing output.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Url = Annotated[str, Option(help="The server.")]
Token = Annotated[str | None, Option(envvar="TONEWIRE_TOKEN", help="The server's token.")]
Room = Annotated[str | None, Option(help="Publish to this room, and get no audio back.")]
LocalCodec = Annotated[
    bool, Option("--local-codec", help="Run the codec here: only codes cross the network.")
]
LocalModel = Annotated[
    str | None, Option("--model", "-m", help="For --local-codec. Default: the server's, by name.")
]
Reconnect = Annotated[float, Option(min=0, max=1e9, help="Seconds to redial a lost server for.")]
SpeechEnd = Annotated[bool, Option("--speech-end", help="Say when the talker has stopped.")]
AudioDevice = Annotated[str | None, Option(help="A number or part of a name.")]
Playback = Annotated[bool, Option(help="Play the decoded audio.")]
BufferMs = Annotated[float, Option(min=0, max=5000, help="The jitter buffer's cushion.")]
Seconds = Annotated[float | None, Option(min=0, max=1e9, help="Default: until Ctrl-C.")]
CaFile = Annotated[Path | None, Option(help="Trust this certificate for wss:// addresses.")]


def choose_model(
    name: str | None,
    backend: str | None,
    threads: int | None,
    device: str,
    precision: str,
    prior: Path | None = None,
    compute_units: str | None = None,
    *,
    or_mini: bool,
) -> Model:
    """`or_mini` is for commands whose output names its model, and only when none is named."""
    try:
        return load(name, backend, threads, device, precision, prior, compute_units)
    except DownloadError as error:
        if name or os.environ.get(MODEL_VARIABLE):
            raise
        if not or_mini:
            raise DownloadError(f"{error}; to use the bundled model, pass --model mini") from error
        say(f"note: using the bundled model mini ({error})")
        return load("mini", backend, threads, device, precision, prior, compute_units)


def model_spec(name: str | None, chosen: Model) -> str:
    """What makes another process load the model that `choose_model` gave for `name`."""
    return name or os.environ.get(MODEL_VARIABLE) or chosen.name
