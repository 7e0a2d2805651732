"""Which prior a model or a file gets."""

import os
from functools import cache
from pathlib import Path

from ...assets import MINI_FOLDER
from .exact import Prior
from .store import PRIOR_FILE, read_prior


def load_prior(path: str | os.PathLike[str]) -> Prior:
    """Read what `tonewire train prior` wrote: the file, or its folder."""
    return Prior(read_prior(Path(path).expanduser()))


@cache
def bundled_prior() -> Prior:
    return load_prior(MINI_FOLDER)


def own_prior(folder: Path, model_fingerprint: str) -> Prior | None:
    """The one in a model's folder, or else the bundled one, if it was made for these codes."""
    source = folder if (folder / PRIOR_FILE).exists() else MINI_FOLDER
    checkpoint = read_prior(source)
    if checkpoint.model_fingerprint != model_fingerprint:
        return None
    return bundled_prior() if source == MINI_FOLDER else Prior(checkpoint)
