"""`export coreml`, `export onnx`, `export pt2`, `export ncnn` and `export engine`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from ...codec.spec.registry import default_model
from . import options
from .console import Bar, say

app = Typer(help="Write a model for another runtime.", rich_markup_mode=None)

Folder = Annotated[Path, Option("--output", "-o", help="The folder to make.")]


@app.command()
def coreml(
    output: Folder,
    precision: Annotated[str, Option(help="fp16 or fp32.")] = "fp16",
    caches: Annotated[str, Option(help="tensors (iOS 17) or states (iOS 18, fp16).")] = "tensors",
    palettize: Annotated[int | None, Option(help="4, 6 or 8 bits a weight.")] = None,
    force: options.Force = False,
    model: options.ModelName = None,
    prior: options.Prior = None,
) -> None:
    """Core ML packages for the encoder, the decoder and the prior."""
    from ...codec.export import CoreMLOptions, export_coreml

    chosen = CoreMLOptions(precision, caches, palettize)
    with Bar() as bar:
        bar.show("converting", 0, None)
        export_coreml(model or default_model(), output, chosen, prior=prior, force=force)
    _report(output)


@app.command()
def onnx(output: Folder, force: options.Force = False, model: options.ModelName = None) -> None:
    """The streaming ONNX graphs of the encoder and the decoder."""
    from ...codec.export import export_onnx

    export_onnx(model or default_model(), output, force=force)
    _report(output)


@app.command()
def pt2(
    output: Folder,
    force: options.Force = False,
    model: options.ModelName = None,
    prior: options.Prior = None,
) -> None:
    """torch.export programs with a dynamic batch, for TensorRT or ExecuTorch."""
    from ...codec.export import export_pt2

    export_pt2(model or default_model(), output, prior=prior, force=force)
    _report(output)


@app.command()
def ncnn(
    output: Folder,
    force: options.Force = False,
    model: options.ModelName = None,
    prior: options.Prior = None,
) -> None:
    """A recurrent prior as an ncnn graph. It predicts and conceals, but cannot entropy-code."""
    from ...codec.export import export_ncnn

    export_ncnn(model or default_model(), output, prior=prior, force=force)
    _report(output)


@app.command()
def engine(
    output: Folder,
    precision: Annotated[str, Option(help="fp32, compact, int16, int8 or fp16.")] = "fp32",
    force: options.Force = False,
    model: options.ModelName = None,
) -> None:
    """The C engine's sources, with the model's program and an example."""
    from ...codec.export import export_engine

    export_engine(model or default_model(), output, precision=precision, force=force)
    _report(output)


def _report(folder: Path) -> None:
    for path in sorted(folder.iterdir()):
        size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
        say(f"{size / 1e6:6.1f} MB  {path}")
