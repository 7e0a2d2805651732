"""From a model's name or folder to a `Model`."""

import os
from pathlib import Path

from ..assets import MINI_FOLDER
from .backends import create_backend
from .checkpoint import read_checkpoint
from .errors import ModelError
from .model import Model

MODEL_VARIABLE = "TONEWIRE_MODEL"
NAMED_MODELS = ("nano", "mini")

ModelSpec = str | os.PathLike[str]


def locate(model: ModelSpec) -> tuple[str, Path]:
    """A model's name and folder. Bare `mini` is the model, and `./mini` a folder."""
    if model == "mini":
        return "mini", MINI_FOLDER
    if model == "nano":
        from .hub import NANO, fetch

        return "nano", fetch(NANO)
    folder = Path(model).expanduser()
    if not model or not folder.is_dir():
        raise ModelError(f"{os.fspath(model)!r} is not a model: use nano, mini or a folder")
    return folder.resolve().name, folder


def load(
    model: ModelSpec | None = None,
    backend: str | None = None,
    threads: int | None = None,
    device: str = "cpu",
    precision: str = "fp32",
) -> Model:
    """Load `nano`, `mini` or a checkpoint folder. It never substitutes another model.

    The defaults are $TONEWIRE_MODEL or else `nano`; `onnx` on the CPU and `torch` on `cuda` or
    `mps`; up to four threads; and `fp32`. `int8` is faster and changes some codes.
    """
    name, folder = locate((os.environ.get(MODEL_VARIABLE) or "nano") if model is None else model)
    checkpoint = read_checkpoint(folder)
    return Model(name, checkpoint, create_backend(checkpoint, backend, threads, device, precision))
