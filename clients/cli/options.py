"""Options that several commands share, and how they choose a model."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from ...codec import DownloadError, Model, load
from ...codec.loading import MODEL_VARIABLE
from .console import say

ModelName = Annotated[
    str | None,
    Option("--model", "-m", help="nano, mini or a folder. Default: $TONEWIRE_MODEL, or nano."),
]
Backend = Annotated[str | None, Option(help="onnx (the default on a CPU) or torch.")]
Threads = Annotated[int | None, Option(min=1, help="CPU threads for the model.")]
Device = Annotated[str, Option(help="cpu, cuda or mps. The last two use torch.")]
Precision = Annotated[str, Option(help="fp32, or int8: faster, and changes some codes.")]
Codebooks = Annotated[int | None, Option(help="Codes a frame, 1 to 16, at 125 bit/s each.")]
Force = Annotated[bool, Option("--force", "-f", help="Replace existing output.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Url = Annotated[str, Option(help="The server.")]
Token = Annotated[str | None, Option(envvar="TONEWIRE_TOKEN", help="The server's token.")]
CaFile = Annotated[Path | None, Option(help="Trust this certificate for wss:// addresses.")]


def choose_model(
    name: str | None,
    backend: str | None,
    threads: int | None,
    device: str,
    precision: str,
    *,
    or_mini: bool,
) -> Model:
    """`or_mini` is for commands whose output names its model, and only when none is named."""
    try:
        return load(name, backend, threads, device, precision)
    except DownloadError as error:
        if name or os.environ.get(MODEL_VARIABLE):
            raise
        if not or_mini:
            raise DownloadError(f"{error}; to use the bundled model, pass --model mini") from error
        say(f"note: using the bundled model mini ({error})")
        return load("mini", backend, threads, device, precision)
