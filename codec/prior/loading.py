"""Which prior a model or a file gets."""

import os
from functools import cache
from pathlib import Path

from ...assets import MINI_FOLDER
from ..spec.prior_file import PRIOR_FILE, PriorCheckpoint, read_prior
from .exact import Prior


def load_prior(path: str | os.PathLike[str]) -> Prior:
    """Read what `tonewire train prior` wrote: the file, or its folder."""
    return Prior(read_prior(Path(path).expanduser()))


@cache
def _bundled_checkpoint() -> PriorCheckpoint:
    return read_prior(MINI_FOLDER)


@cache
def bundled_prior() -> Prior:
    return Prior(_bundled_checkpoint())


def own_prior(folder: Path, model_fingerprint: str) -> Prior | None:
    """The one in a model's folder, or else the bundled one, if it was made for these codes."""
    has_its_own = folder != MINI_FOLDER and (folder / PRIOR_FILE).exists()
    checkpoint = read_prior(folder) if has_its_own else _bundled_checkpoint()
    if checkpoint.model_fingerprint != model_fingerprint:
        return None
    return Prior(checkpoint) if has_its_own else bundled_prior()
