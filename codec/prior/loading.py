"""Which prior a model or a file gets."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from ...assets import RECURRENT_PRIOR_FILE
from ..spec import registry
from ..spec.prior_file import PRIOR_FILE, read_prior
from .exact import Prior

RECURRENT = "recurrent"
"""The name of mini's second prior. As with models, only a bare string is a name."""


def load_prior(path: str | os.PathLike[str]) -> Prior:
    """Read a prior that `tonewire train prior` wrote, or mini's recurrent one.

    Args:
        path: The `prior.safetensors` file, or the folder that holds it, or `recurrent`.

    Raises:
        ModelError: It is missing or damaged.

    Example:
        coder = codec.EntropyCoder(codec.load_prior("nano-prior"))
    """
    if path == RECURRENT:
        return _load_once(RECURRENT_PRIOR_FILE)
    return Prior(read_prior(Path(path).expanduser()))


_load_once = cache(load_prior)


def absolute_prior(path: str | os.PathLike[str]) -> str | Path:
    """What means the same to `load_prior` in a process that runs in another folder."""
    return RECURRENT if path == RECURRENT else Path(path).expanduser().resolve()


def bundled_prior(model_fingerprint: str) -> Prior | None:
    """The prior that Tonewire uses by default for that model's codes, if there is one."""
    known = registry.by_fingerprint(model_fingerprint)
    return _load_once(known.prior) if known and known.prior else None


def bundled_priors(model_fingerprint: str) -> Iterator[Prior]:
    """All that ship with Tonewire for that model's codes, the default one first."""
    if prior := bundled_prior(model_fingerprint):
        yield prior
        if (recurrent := load_prior(RECURRENT)).model_fingerprint == model_fingerprint:
            yield recurrent


def find_bundled(model_fingerprint: str, prior_fingerprint: str | None) -> Prior | None:
    """The prior that a file, a server or an export names, if it ships with Tonewire."""
    priors = bundled_priors(model_fingerprint)
    return next((prior for prior in priors if prior.fingerprint == prior_fingerprint), None)


def own_prior(folder: Path, model_fingerprint: str) -> Prior | None:
    """The prior in a model's folder if it was made for these codes, or else the bundled one."""
    is_bundled = any(folder == known.prior for known in registry.KNOWN_MODELS)
    if is_bundled or not (folder / PRIOR_FILE).exists():
        return bundled_prior(model_fingerprint)
    prior = load_prior(folder)
    return prior if prior.model_fingerprint == model_fingerprint else None
