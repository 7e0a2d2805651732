"""One reader for each family of checkpoints. Only these know a family's settings and tensor names.

A setting that would change the arithmetic in a way that we do not implement is refused.
"""

from typing import Protocol

from ...errors import ModelError
from ..description import Json, ModelConfig
from . import mimi, moss, qwen3, snac, spectral
from .settings import expect
from .tensors import StoredTensors


class Reader(Protocol):
    def describe(self, raw: Json) -> ModelConfig:
        """Work out every size from a decoded `config.json`."""

    def convert(self, config: ModelConfig, stored: StoredTensors) -> None:
        """Bring `stored` to the names and shapes of `config.tensor_shapes()`."""


_READERS: dict[str, Reader] = {
    moss.MODEL_TYPE: moss,
    spectral.MODEL_TYPE: spectral,
    mimi.MODEL_TYPE: mimi,
    qwen3.MODEL_TYPE: qwen3,
}


def reader_for(raw: Json) -> Reader:
    if snac.OWN_SETTING in raw:
        return snac
    expect(raw, "model_type", *_READERS)
    return _READERS[raw["model_type"]]


def parse_config(raw: Json) -> ModelConfig:
    """Check a decoded `config.json`, and describe its model."""
    try:
        return reader_for(raw).describe(raw)
    except KeyError as error:
        raise ModelError(f"the setting {error} is missing") from error
    except (TypeError, AttributeError, ValueError, OverflowError) as error:
        raise ModelError(f"a setting has the wrong type ({error})") from error
