"""Core ML on macOS: one frame of one stream a call, from packages converted on first use."""

import hashlib
import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import OMITTED, Codes, Floats
from ..errors import BackendError, require_extra
from ..spec import kv_cache
from ..spec.checkpoint import Checkpoint
from ..spec.description import TowerConfig
from ..spec.prior_file import PriorCheckpoint
from ..system.atomic import atomic_folder
from .coreml_options import CoreMLOptions
from .interface import State
from .signature import Port, Signature, codec_signatures, prior_signature

COMPUTE_UNITS = ("all", "cpu_only", "cpu_and_gpu", "cpu_and_ne")

_GRAPH_VERSION = 1  # raise it when the graphs change, or stale conversions would be used
_converting = threading.Lock()

_Arrays = dict[str, np.ndarray]


def apple_runtime() -> Callable[[Path, str], Any]:
    """Opens a package on some compute units. The result has `predict` and `make_state`."""
    if sys.platform != "darwin":
        raise BackendError("the coreml backend needs macOS; `tonewire export coreml` works here")
    require_extra("coreml", "Core ML", "coremltools", "torch")
    from .coreml_conversion import quietly

    with quietly():
        import coremltools as ct
    return lambda path, units: ct.models.MLModel(
        str(path), compute_units=ct.ComputeUnit[units.upper()]
    )


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "tonewire" / "coreml"


class _Graph:
    def __init__(self, signature: Signature, open_package: Callable[[], Any]) -> None:
        self._signature, self._open, self._package = signature, open_package, None
        self._lock = threading.RLock()  # an MLModel takes one call at a time

    def new_state(self) -> State[Any]:
        signature = self._signature
        if signature.stateful:
            with self._lock:
                return State([self._loaded().make_state()])
        rings = (port for stage in signature.stages for port in signature.caches(stage))
        return State([{port.name: np.zeros(port.shape, np.float32) for port in rings}])

    def run(self, states: Sequence[State[Any]], *data: np.ndarray) -> list[Any]:
        """[streams, whole frames' worth, width] -> each result, likewise."""
        frames = {
            port.name: np.ascontiguousarray(x, port.dtype).reshape(-1, *port.shape)
            for port, x in zip(self._signature.data, data, strict=True)
        }
        count = len(next(iter(frames.values())))
        outs = [
            self._step(states[n * len(states) // count], {name: x[n] for name, x in frames.items()})
            for n in range(count)
        ]

        def joined(port: Port) -> np.ndarray:
            kind = np.int64 if port.dtype == "int32" else np.float32
            pieces = np.array([out[port.name] for out in outs], kind)
            return pieces.reshape(len(states), -1, *port.shape[2:])

        return [*map(joined, self._signature.results)]

    def _step(self, state: State[Any], frame: _Arrays) -> _Arrays:
        signature, (held,) = self._signature, state.caches
        feed = frame | self._positions(state.frames)
        with self._lock:
            predict = self._loaded().predict
            out: _Arrays = predict(feed, state=held) if signature.stateful else predict(feed | held)
        for stage in () if signature.stateful else signature.stages:
            tokens = stage.tokens_per_frame
            pairs = zip(signature.caches(stage), signature.caches(stage, new=True), strict=True)
            for ring, new in pairs:
                for slots, part in kv_cache.ring_writes(stage, state.frames * tokens, tokens):
                    held[ring.name][:, :, slots] = out[new.name][:, :, part]
        state.frames += 1
        return out

    def _positions(self, frame: int) -> _Arrays:
        feed: _Arrays = {}
        for stage in self._signature.stages:
            tokens, slots = stage.tokens_per_frame, kv_cache.ring_slots(stage)
            start = np.array([frame * tokens])
            mask = kv_cache.attention_mask(stage, start, tokens, slots)
            if self._signature.stateful:  # the ring, turned so that its oldest slot is first
                mask[..., :slots] = np.roll(mask[..., :slots], -start[0], axis=3)
            given = (*kv_cache.rotation(stage, start, tokens), mask)
            feed |= {
                p.name: x for p, x in zip(self._signature.positions(stage), given, strict=True)
            }
        return feed

    def _loaded(self) -> Any:
        if self._package is None:
            self._package, signature = self._open(), self._signature
            try:  # a failed load only warns, so try a prediction at once
                self._step(
                    self.new_state(), {p.name: np.zeros(p.shape, p.dtype) for p in signature.data}
                )
            except Exception as error:
                self._package, cause = None, " ".join(str(error).split())
                raise BackendError(f"Core ML cannot run the {signature.part}: {cause}") from error
        return self._package


class CoreMLBackend:
    """`packages` is a folder from `export coreml` to run, in place of our own conversions."""

    name = "coreml"
    batch_streams = 1
    step_tokens = 128

    def __init__(
        self,
        checkpoint: Checkpoint,
        options: CoreMLOptions,
        compute_units: str = "all",
        packages: Path | None = None,
    ) -> None:
        if compute_units not in COMPUTE_UNITS:
            choices = ", ".join(COMPUTE_UNITS)
            raise BackendError(f"the compute units must be one of {choices}, not {compute_units!r}")
        self._runtime, self._compute_units = apple_runtime(), compute_units
        self._checkpoint, self._options, self._packages = checkpoint, options, packages
        self.precision = options.precision + (
            f" in {options.palettize} bits" if options.palettize else ""
        )
        signatures = codec_signatures(checkpoint.config, "int32", stateful=options.stateful)
        self._encoder, self._decoder = (self._graph(checkpoint, s) for s in signatures)

    def new_state(self, tower: TowerConfig) -> State[Any]:
        return (
            self._encoder if tower == self._checkpoint.config.encoder else self._decoder
        ).new_state()

    def encode(self, states: Sequence[State[Any]], steps: Floats) -> tuple[Floats, Codes]:
        latent, codes = self._encoder.run(states, steps)
        return latent, codes

    def decode(self, states: Sequence[State[Any]], codes: Codes, trust: Floats) -> Floats:
        steps: Floats = self._decoder.run(states, codes, trust)[0]
        return steps

    def predictor(self, prior: PriorCheckpoint) -> "CoreMLPredictor":
        signature = prior_signature(prior.config, "int32", self._options.stateful)
        return CoreMLPredictor(self._graph(prior, signature), prior.config.codebooks)

    def _graph(self, source: Checkpoint | PriorCheckpoint, signature: Signature) -> _Graph:
        def open_package() -> Any:
            folder = self._packages or self._converted(source, signature)
            return self._runtime(folder / f"{signature.part}.mlpackage", self._compute_units)

        return _Graph(signature, open_package)

    def _converted(self, source: Checkpoint | PriorCheckpoint, signature: Signature) -> Path:
        weights = (
            source.fingerprint if isinstance(source, PriorCheckpoint) else source.weights_digest
        )
        recipe = (
            weights,
            signature,
            self._options,
            _GRAPH_VERSION,
            metadata.version("coremltools"),
        )
        folder = cache_folder() / hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]
        with _converting:  # coremltools builds its programs in globals
            if not folder.exists():
                from .coreml_conversion import convert

                with atomic_folder(folder) as scratch:
                    convert(
                        source, signature, self._options, scratch / f"{signature.part}.mlpackage"
                    )
        return folder


@dataclass
class PriorState:
    caches: State[Any]
    guess: tuple[Codes, Floats]


class CoreMLPredictor:
    def __init__(self, graph: _Graph, codebooks: int) -> None:
        self._graph, self._codebooks = graph, codebooks

    def new_state(self) -> PriorState:
        state = PriorState(
            self._graph.new_state(), (np.empty(0, np.int64), np.empty(0, np.float32))
        )
        self.hear(state, np.full((1, self._codebooks), OMITTED))
        return state

    def hear(self, state: PriorState, codes: Codes) -> Floats:
        _, eos, guesses, trust = self._graph.run([state.caches], codes[None])
        state.guess = guesses[0, -1], trust[0, -1]
        return np.asarray(eos[0])

    def guess(self, state: PriorState) -> tuple[Codes, Floats]:
        return state.guess
