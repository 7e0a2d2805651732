"""Which prior a model or a file gets."""

import os
from functools import cache
from pathlib import Path

from ..spec import registry
from ..spec.prior_file import PRIOR_FILE, read_prior
from .exact import Prior


def load_prior(path: str | os.PathLike[str]) -> Prior:
    """Read a prior that `tonewire train prior` wrote.

    Args:
        path: The `prior.safetensors` file, or the folder that holds it.

    Raises:
        ModelError: It is missing or damaged.

    Example:
        coder = codec.EntropyCoder(codec.load_prior("nano-prior"))
    """
    return Prior(read_prior(Path(path).expanduser()))


_load_once = cache(load_prior)


def bundled_prior(model_fingerprint: str) -> Prior | None:
    """The prior that ships with Tonewire for that model's codes, if there is one."""
    known = registry.by_fingerprint(model_fingerprint)
    return _load_once(known.prior) if known and known.prior else None


def own_prior(folder: Path, model_fingerprint: str) -> Prior | None:
    """The prior in a model's folder if it was made for these codes, or else the bundled one."""
    is_bundled = any(folder == known.prior for known in registry.KNOWN_MODELS)
    if is_bundled or not (folder / PRIOR_FILE).exists():
        return bundled_prior(model_fingerprint)
    prior = load_prior(folder)
    return prior if prior.model_fingerprint == model_fingerprint else None
