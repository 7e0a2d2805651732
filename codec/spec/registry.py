"""The models that Tonewire knows by name: where each comes from, and which prior it has."""

import os
from dataclasses import dataclass
from pathlib import Path

from ...assets import MIMI_PRIOR_FOLDER, MINI_FOLDER
from ..errors import ModelError
from .hub import MIMI, NANO, QWEN3, SNAC, Pin, fetch

MODEL_VARIABLE = "TONEWIRE_MODEL"

ModelSpec = str | os.PathLike[str]
"""A model's name, or the path of its folder or file."""


@dataclass(frozen=True)
class KnownModel:
    name: str
    source: Path | Pin
    """A folder in the package, or files on the hub."""
    fingerprint: str | None
    """None where the trained weights have not been seen."""
    credit: str
    prior: Path | None = None
    """The bundled prior for its codes."""
    aliases: tuple[str, ...] = ()
    weights_digests: tuple[str, ...] = ()
    """Of the published checkpoint in each of its layouts, wherever a copy lies."""
    copy_names: tuple[str, ...] = ()
    """Of its publishers' folders and files, which stored codes may give as their model."""

    def is_called(self, name: str) -> bool:
        """Whether codes that name this model come from it, and not from one retrained from it."""
        return name in (self.name, *self.aliases, *self.copy_names)

    def folder(self) -> Path:
        """Where its checkpoint is, after downloading it if need be."""
        return fetch(self.source) if isinstance(self.source, Pin) else self.source


DEFAULT = KnownModel(
    "nano", NANO, None, credit="MOSS-Audio-Tokenizer-Nano is by OpenMOSS, under Apache-2.0."
)
BUNDLED = KnownModel(
    "mini",
    MINI_FOLDER,
    "1adf3bb158e5ec4b",
    credit="mini is Tonewire's own, under Apache-2.0.",
    prior=MINI_FOLDER,
    weights_digests=("c162947cd00e69bc67862e660c111957913f640ad8cceff4faba2e24715d8150",),
)
_MIMI = KnownModel(
    "kyutai/mimi",
    MIMI,
    "d8f467282a30a757",
    credit="Mimi is by Kyutai, under CC BY 4.0.",
    prior=MIMI_PRIOR_FOLDER,
    aliases=("mimi",),
    weights_digests=(
        "c659f59e1d2e4d1d3c7ff80a47938fa44a22e6dcb734efac87e9b726ea808316",
        "efe0dda1d55a43080a7289f0f93849f31495fa9e2761898785a8ddecebbe05de",  # Moshi's
    ),
    copy_names=("tokenizer-e351c8d8-checkpoint125", "csm-1b", MIMI.revision),
)
_QWEN3 = KnownModel(
    "qwen3",
    QWEN3,
    None,
    credit="Qwen3-TTS-Tokenizer-12Hz is by the Qwen team, under Apache-2.0.",
    aliases=(QWEN3.repo,),
)
_SNAC = KnownModel(
    "snac", SNAC, None, credit="SNAC is by Hubert Siuzdak, under MIT.", aliases=(SNAC.repo,)
)
KNOWN_MODELS = (DEFAULT, _MIMI, BUNDLED, _QWEN3, _SNAC)


def by_name(model: object) -> KnownModel | None:
    """Only a bare string is a name: `mini` is the model, and `./mini` or a `Path` a folder."""
    return next((m for m in KNOWN_MODELS if model in (m.name, *m.aliases)), None)


def by_fingerprint(fingerprint: str) -> KnownModel | None:
    return next((m for m in KNOWN_MODELS if m.fingerprint == fingerprint), None)


def pin_of(model: ModelSpec) -> Pin | None:
    """The published files' hashes, if `locate` checks every byte of this model against them."""
    known = by_name(model)
    return known.source if known and isinstance(known.source, Pin) else None


def default_model() -> str:
    return os.environ.get(MODEL_VARIABLE) or DEFAULT.name


def locate(model: ModelSpec) -> tuple[str, Path]:
    """A model's name, and the folder or file that holds its checkpoint."""
    if known := by_name(model):
        return known.name, known.folder()
    path = Path(model).expanduser()
    if os.path.isfile(path):
        return path.stem, path
    if not model or not os.path.isdir(path):
        names = ", ".join(known.name for known in KNOWN_MODELS)
        raise ModelError(
            f"{os.fspath(model)!r} is not a model: use {names}, a folder or a .safetensors file"
        )
    return path.resolve().name, path
