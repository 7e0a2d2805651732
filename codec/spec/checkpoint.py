"""Checkpoints: tensors, most with a `config.json`. Nothing in one is ever executed."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..arrays import Floats
from ..errors import ModelError
from ..system.atomic import atomic_write
from ..system.cache import cached
from ..system.locks import ForkSafeLock
from . import phase
from .blocks import Shape
from .description import Json, ModelConfig, TowerConfig
from .hub import Pin, fetch
from .readers import moshi, parse_config, reader_for
from .readers.tensors import StoredTensors, from_bfloat16

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
_TORCH_FILE = "pytorch_model.bin"

# Where a speech model in transformers' layout, such as CSM, keeps its codec.
_EMBEDDED_CONFIG = "codec_config"
_EMBEDDED_PREFIX = "codec_model."
_EMBEDDED_FOLDER = "speech_tokenizer"  # where Qwen3-TTS keeps its own

Weights = Mapping[str, Floats]


class PinnedWeights(Mapping[str, Floats]):
    """A published model's, which are read only when one is wanted. With the cache, most runs
    want none."""

    def __init__(self, pin: Pin) -> None:
        self.pin = pin
        self._weights: Weights | None = None
        self._reading = ForkSafeLock()

    def __getitem__(self, name: str) -> Floats:
        return self._read()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def _read(self) -> Weights:
        with self._reading:
            if self._weights is None:
                self._weights = read_checkpoint(fetch(self.pin)).weights
            return self._weights


def _remembered(compute: Callable[["Checkpoint"], str]) -> "cached_property[str]":
    """A property that takes the weights to compute. For pinned ones, the cache has it."""

    def get(self: "Checkpoint") -> str:
        if not isinstance(self.weights, PinnedWeights):
            return compute(self)
        key = f"{self.source_digest} {compute.__name__}"
        entry = cached(key, lambda: np.frombuffer(compute(self).encode(), np.uint8))
        return entry.tobytes().decode()

    return cached_property(wraps(compute)(get))


@dataclass(frozen=True)
class Checkpoint:
    raw_config: Json
    config: ModelConfig
    weights: Weights
    """Float32, under the names of `config.tensor_shapes()`."""
    phase: Weights | None = None
    """The phase network's, from `phase.safetensors`. Without them a spectral model uses
    Griffin-Lim."""

    def __deepcopy__(self, _: object) -> Self:
        """Weights are immutable, so the copy of a stream shares them."""
        return self

    @_remembered
    def fingerprint(self) -> str:
        """16 hex digits for what gives codes their meaning: the framing and the quantizer.

        Stored files hold this, so the recipe must never change. It leaves out the decoder, so
        that a better one can open old files.
        """
        config = self.config
        framing = (config.sample_rate, config.channels, config.frame_samples, config.delay_samples)
        digest = hashlib.sha256(np.array(framing + config.quantizer.sizes, "<u4").tobytes())
        for name, _ in sorted(config.quantizer.tensor_shapes()):
            digest.update(self.weights[name].astype("<f4", order="C", copy=False).data)
        return digest.hexdigest()[:16]

    @_remembered
    def weights_digest(self) -> str:
        """A hash of the config and of every weight."""
        return self._digest(self.weights, self.phase or {})

    @_remembered
    def encoder_digest(self) -> str:
        """A hash of all that decides which codes a recording gets. Stored work holds this."""
        return self._digest(self._weights_without(self.config.decoder))

    @_remembered
    def decoder_digest(self) -> str:
        """A hash of all that decides how codes sound. Stored work holds this."""
        return self._digest(self._weights_without(self.config.encoder), self.phase or {})

    @property
    def source_digest(self) -> str:
        """Changes whenever `weights_digest` does, but takes no reading of pinned weights."""
        if isinstance(self.weights, PinnedWeights):
            return f"{self.weights.pin} {self._digest(self.phase or {})}"
        return self.weights_digest

    def _weights_without(self, tower: TowerConfig) -> Weights:
        others = {name for block in tower.blocks for name, _ in block.tensor_shapes()}
        if tower is self.config.decoder and self.config.spectral:
            others.update(name for name, _ in self.config.spectral.tensor_shapes())
        return {name: weight for name, weight in self.weights.items() if name not in others}

    def _digest(self, *groups: Weights) -> str:
        digest = hashlib.sha256(json.dumps(self.raw_config, sort_keys=True).encode())
        for weights in groups:
            for name in sorted(weights):
                digest.update(np.ascontiguousarray(weights[name]).data)
        return digest.hexdigest()


def read_checkpoint(path: Path) -> Checkpoint:
    """From a codec's folder, a speech model's that holds one, or a lone file of Mimi's weights."""
    if os.path.isfile(path):
        raw_config = _lone_file_config(path)
        with _naming(path):
            config = parse_config(raw_config)
        stored = _read_file(path)
        with _naming(path):
            return Checkpoint(
                raw_config, config, _converted(raw_config, config, moshi.as_transformers(stored))
            )

    if os.path.isfile(path / _EMBEDDED_FOLDER / CONFIG_FILE):
        path /= _EMBEDDED_FOLDER
    raw_config = _read_json(path / CONFIG_FILE)
    prefix = ""
    if isinstance(raw_config, dict) and _EMBEDDED_CONFIG in raw_config:
        raw_config, prefix = raw_config[_EMBEDDED_CONFIG], _EMBEDDED_PREFIX
    with _naming(path / CONFIG_FILE):
        config = parse_config(raw_config)
    stored = _read_tensors(path, prefix)
    with _naming(path):
        weights = _converted(raw_config, config, stored)
    return Checkpoint(raw_config, config, weights, _read_phase(path / phase.PHASE_FILE, config))


def pinned_checkpoint(pin: Pin, folder: Path) -> Checkpoint:
    """`read_checkpoint` for the folder that `fetch` gave, whose files are known by their hashes."""
    raw_config = _read_json(folder / CONFIG_FILE)
    return Checkpoint(raw_config, parse_config(raw_config), PinnedWeights(pin))


def write_checkpoint(folder: Path, raw_config: Json, weights: Weights) -> None:
    """Store `weights` as float16."""
    write_weights(folder / WEIGHTS_FILE, weights)
    with atomic_write(folder / CONFIG_FILE) as file:
        file.write(json.dumps(raw_config, indent=2).encode() + b"\n")


def write_weights(path: Path, weights: Weights) -> None:
    """Store `weights` as float16."""
    with atomic_write(path) as file:
        file.write(save({name: w.astype(np.float16, order="C") for name, w in weights.items()}))


def _read_phase(path: Path, config: ModelConfig) -> Weights | None:
    if not os.path.lexists(path):  # a broken link is an error, not a reason to sound worse
        return None
    stored = _read_file(path)
    with _naming(path):
        if not phase.fits(config):
            raise ModelError("only a spectral model with mini's STFT and frame can use it")
        return _checked_weights(phase.tensor_shapes(phase.widths_of(stored)), stored)


def _lone_file_config(path: Path) -> Json:
    with _opened(path) as file:
        raw_config = moshi.config_for(file.keys())
    if raw_config is None:
        raise ModelError(
            f"{path}: holds no Mimi codec. Give Moshi's tokenizer-*.safetensors, "
            f"or a model's folder with its {CONFIG_FILE}"
        )
    return raw_config


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path}: not valid JSON ({error})") from error


def _read_tensors(folder: Path, prefix: str) -> StoredTensors:
    """Those whose names start with `prefix`. A shard that holds none is not even opened."""
    files = {WEIGHTS_FILE}
    if (folder / INDEX_FILE).exists():
        try:
            shards = _read_json(folder / INDEX_FILE)["weight_map"].items()
            files = {Path(shard).name for name, shard in shards if name.startswith(prefix)}
        except (KeyError, TypeError, AttributeError) as error:
            raise ModelError(f"{folder / INDEX_FILE}: no usable weight_map") from error
    elif (folder / _TORCH_FILE).exists() and not (folder / WEIGHTS_FILE).exists():
        from .torch_zip import read_torch_zip  # here, so that other models start without zipfile

        return read_torch_zip(folder / _TORCH_FILE)
    tensors = StoredTensors()
    for name in sorted(files):
        tensors.update(_read_file(folder / name, prefix))
    return tensors


def _read_file(path: Path, prefix: str = "") -> StoredTensors:
    tensors = StoredTensors()
    with _opened(path) as file:
        for name in filter(lambda name: name.startswith(prefix), file.keys()):
            is_bfloat16 = file.get_slice(name).get_dtype() == "BF16"
            tensor = _read_bfloat16(path, name) if is_bfloat16 else file.get_tensor(name)
            tensors[name.removeprefix(prefix)] = tensor
    return tensors


def _read_bfloat16(path: Path, name: str) -> Floats:
    """safetensors cannot give these to NumPy, but it has checked the header."""
    with path.open("rb") as file:
        entry = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]
        start, end = entry["data_offsets"]
        file.seek(start, os.SEEK_CUR)
        halves = np.frombuffer(file.read(end - start), "<u2")
    return from_bfloat16(halves).reshape(entry["shape"])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (OSError, SafetensorError, TypeError, AttributeError) as error:
        raise ModelError(f"{path}: cannot read the weights as safetensors ({error})") from error


def _converted(raw_config: Json, config: ModelConfig, stored: StoredTensors) -> Weights:
    reader_for(raw_config).convert(config, stored)
    return _checked_weights(config.tensor_shapes(), stored)


def _checked_weights(shapes: Mapping[str, Shape], stored: StoredTensors) -> Weights:
    weights = {name: stored.take(name, shape) for name, shape in shapes.items()}
    if stored:
        raise ModelError(f"tensor {min(stored)} has no place in this config")
    for name, values in weights.items():
        if not np.isfinite(values).all():
            raise ModelError(f"tensor {name} holds NaN or infinite values")
    return weights
