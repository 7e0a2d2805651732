"""From a model's name or folder to a `Model`."""

from collections.abc import Callable
from pathlib import Path

from .backends import create_backend
from .errors import ModelError
from .model import Model
from .prior.exact import Prior
from .prior.loading import load_prior, own_prior
from .spec.checkpoint import Checkpoint, read_checkpoint
from .spec.registry import ModelSpec, default_model, locate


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
    name, folder = locate(default_model() if model is None else model)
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
