"""From a model's name or folder to a `Model`."""

import os
from collections.abc import Callable
from pathlib import Path

from ..assets import MINI_FOLDER
from .backends import create_backend
from .errors import ModelError
from .model import Model
from .prior.exact import Prior
from .prior.loading import load_prior, own_prior
from .spec.checkpoint import Checkpoint, read_checkpoint

MODEL_VARIABLE = "TONEWIRE_MODEL"
NAMED_MODELS = ("nano", "mini")

ModelSpec = str | os.PathLike[str]


def locate(model: ModelSpec) -> tuple[str, Path]:
    """A model's name and folder. Bare `mini` is the model, and `./mini` a folder."""
    if model == "mini":
        return "mini", MINI_FOLDER
    if model == "nano":
        from .spec.hub import NANO, fetch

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
    prior: ModelSpec | None = None,
    compute_units: str | None = None,
) -> Model:
    """Load `nano`, `mini` or a checkpoint folder. It never substitutes another model.

    The defaults are $TONEWIRE_MODEL or else `nano`; `native` or else `onnx` on the CPU, and `torch`
    on `cuda` or `mps`; up to four threads; and `fp32`. `int8` is faster and changes some codes.
    `prior` is the path of one to use in place of the model's own. `compute_units` is for `coreml`.
    """
    name, folder = locate((os.environ.get(MODEL_VARIABLE) or "nano") if model is None else model)
    checkpoint, find_prior = read_model(name, folder, prior)
    runtime = create_backend(checkpoint, backend, threads, device, precision, compute_units)
    return Model(name, checkpoint, runtime, find_prior)


def read_model(
    name: str, folder: Path, prior: ModelSpec | None
) -> tuple[Checkpoint, Callable[[], Prior | None]]:
    """The weights, and a way to the prior. A given one is checked now; any other when wanted."""
    checkpoint = read_checkpoint(folder)
    given = None if prior is None else load_prior(prior)
    if given and given.model_fingerprint != checkpoint.fingerprint:
        raise ModelError(
            f"{prior}: this prior was trained for the model {given.model_fingerprint}, "
            f"not for {name!r} ({checkpoint.fingerprint})"
        )
    fingerprint = checkpoint.fingerprint
    return checkpoint, lambda: given or own_prior(folder, fingerprint)
