"""From a model's name or path to a `Model`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .backends import create_backend
from .errors import ModelError
from .model import Model
from .prior.exact import Prior
from .prior.loading import absolute_prior, load_prior, own_prior
from .spec.checkpoint import Checkpoint, pinned_checkpoint, read_checkpoint
from .spec.hub import Pin
from .spec.registry import ModelSpec, by_name, default_model, locate, pin_of


def load(
    model: ModelSpec | None = None,
    backend: str | None = None,
    threads: int | None = None,
    device: str = "cpu",
    precision: str = "fp32",
    prior: ModelSpec | None = None,
    compute_units: str | None = None,
) -> Model:
    """Load a model. It never substitutes another for the one that is asked for.

    Args:
        model: `nano`, `kyutai/mimi`, `mini`, `qwen3`, `snac`, a checkpoint's folder (CSM's and
            Qwen3-TTS's too), or Mimi's file in Moshi's layout. Default: $TONEWIRE_MODEL, or else
            `nano`. All the names but `mini` are fetched from the Hugging Face hub once.
        backend: `native`, `onnx`, `torch` or `coreml`. Default: on the CPU `native` where it was
            built and else `onnx`; on any other device `torch`.
        threads: CPU threads for one call. Default: the cores, up to four.
        device: `cpu`, `cuda`, `cuda:N` or `mps`.
        precision: `fp32`; or `compact`, which is faster and keeps nearly every code, and which
            backends other than `native` run as `fp32`. docs/engine.md has the others.
        prior: In place of the model's own: a prior's path, or for mini `recurrent`.
        compute_units: For `coreml`: `all`, `cpu_only`, `cpu_and_gpu` or `cpu_and_ne`.

    Raises:
        DownloadError: The model is neither cached nor to be had.
        ModelError: The checkpoint or the prior is damaged, or of a kind that is not implemented.
        BackendError: The backend, device or precision is not available.

    Example:
        model = codec.load("kyutai/mimi", precision="compact")
    """
    spec = default_model() if model is None else model
    name, path = locate(spec)
    pin = pin_of(spec)
    checkpoint, find_prior = read_model(name, path, prior, pin)
    runtime = create_backend(checkpoint, backend, threads, device, precision, compute_units)
    # Absolute paths, since a pickle may be opened in another folder.
    arguments = (
        *(name if by_name(spec) else path.absolute(), backend, threads, device, precision),
        *(None if prior is None else absolute_prior(prior), compute_units),
    )
    load_again = partial(_load_again, arguments)
    return Model(
        name,
        checkpoint,
        runtime,
        find_prior,
        load_again,
        is_named=by_name(spec) is not None,
        is_pinned=pin is not None,
    )


def _load_again(arguments: tuple[Any, ...], digest: str) -> Model:
    model = load(*arguments)
    if digest not in (model.weights_digest, model.fingerprint):  # a pickle may hold either
        raise ModelError(f"{arguments[0]}: is no longer the model that was pickled")
    return model


def read_model(
    name: str, path: Path, prior: ModelSpec | None, pin: Pin | None = None
) -> tuple[Checkpoint, Callable[[], Prior | None]]:
    """The weights, and a way to the prior. A given one is checked now; any other when wanted."""
    checkpoint = pinned_checkpoint(pin, path) if pin else read_checkpoint(path)
    given = None if prior is None else load_prior(prior)
    if given and given.model_fingerprint != checkpoint.fingerprint:
        raise ModelError(
            f"{prior}: this prior was trained for the model {given.model_fingerprint}, "
            f"not for {name!r} ({checkpoint.fingerprint})"
        )
    fingerprint = checkpoint.fingerprint
    return checkpoint, lambda: given or own_prior(path, fingerprint)
