"""Core ML on macOS: one frame of one stream a call, from packages converted on first use."""

import hashlib
import platform
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from ...arrays import OMITTED, Codes, Floats
from ...errors import BackendError, TonewireError, require_extra
from ...spec.checkpoint import Checkpoint
from ...spec.description import TowerConfig
from ...spec.prior import PriorConfig
from ...spec.prior_file import PriorCheckpoint
from ...system import cache
from ...system.atomic import atomic_folder
from ..interface import Backend, State
from ..signature import Port, Signature, codec_signatures, from_latent, prior_signature
from .options import CoreMLOptions

COMPUTE_UNITS = ("all", "cpu_only", "cpu_and_gpu", "cpu_and_ne")

_GRAPH_VERSION = 3  # raise it when the graphs change, or stale conversions would be used
_converting = threading.Lock()

_Arrays = dict[str, np.ndarray]


def apple_runtime() -> Callable[[Path, str], Any]:
    """Opens a package on some compute units. The result has `predict` and `make_state`."""
    if sys.platform != "darwin":
        raise BackendError("the coreml backend needs macOS; `tonewire export coreml` works here")
    require_extra("coreml", "Core ML", "coremltools", "torch")
    from .conversion import quietly

    with quietly():
        import coremltools as ct
    return partial(open_compiled, ct)


def open_compiled(ct: Any, package: Path, compute_units: str) -> Any:
    """Core ML would compile a package again in each process, so its compiled form is cached."""
    files = sorted(path for path in package.rglob("*") if path.is_file())
    stamps = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    folder = _cache_entry(stamps, platform.mac_ver())
    if not folder.exists():
        with atomic_folder(folder) as scratch:
            ct.utils.compile_model(str(package), str(scratch / "graph.mlmodelc"))
    units = ct.ComputeUnit[compute_units.upper()]
    return ct.models.CompiledMLModel(str(folder / "graph.mlmodelc"), compute_units=units)


def _cache_entry(*recipe: object) -> Path:
    return cache_folder() / hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]


def cache_folder() -> Path:
    return cache.cache_folder() / "coreml"


class _Graph:
    def __init__(self, signature: Signature, open_package: Callable[[], Any]) -> None:
        self._signature = signature
        self._open = open_package
        self._package: Any = None
        self._lock = threading.RLock()  # a model takes one call at a time
        # Core ML keeps a call's inputs, and releases them later on a thread without the GIL.
        # Were that the last reference, it would crash. So every call uses these same buffers.
        self._inputs = {port.name: np.zeros(port.shape, port.dtype) for port in signature.inputs}

    def new_memory(self) -> Any:
        if not self._signature.stateful:
            return self._signature.new_memory()
        with self._lock:
            return self._loaded().make_state()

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
        signature = self._signature
        feed = frame | signature.position_inputs([state], 1)
        with self._lock:
            predict = self._loaded().predict
            for name, values in (feed if signature.stateful else feed | state.memory).items():
                self._inputs[name][:] = values
            if signature.stateful:
                outputs: _Arrays = predict(self._inputs, state=state.memory)
            else:
                outputs = predict(self._inputs)
                signature.remember(state.memory, state.frames, outputs, 0)
        state.frames += 1
        return outputs

    def _loaded(self) -> Any:
        if self._package is None:
            try:  # a failed load may only warn, so try a prediction at once
                self._package = self._open()
                self._step(State(self.new_memory()), {})
            except TonewireError:
                raise
            except Exception as error:
                self._package = None
                cause = " ".join(str(error).split())
                raise BackendError(
                    f"Core ML cannot run the {self._signature.part}: {cause}"
                ) from error
        return self._package


class CoreMLBackend(Backend[Any]):
    """`packages` is a folder from `export coreml` to run, in place of our own conversions."""

    name = "coreml"
    batch_streams = 1
    step_frames = 16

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
        super().__init__(checkpoint)
        self._runtime = apple_runtime()
        self._compute_units = compute_units
        self._options = options
        self._packages = packages
        self.precision = options.precision + (
            f" in {options.palettize} bits" if options.palettize else ""
        )
        signatures = codec_signatures(checkpoint.config, "int32", stateful=options.stateful)
        self._encoder, self._decoder = (self._graph(checkpoint, s) for s in signatures)
        self._latent_decoder = self._graph(checkpoint, from_latent(signatures[1], self._config))

    def _new_memory(self, tower: TowerConfig) -> Any:
        return (self._encoder if tower is self._config.encoder else self._decoder).new_memory()

    def encode(
        self, states: Sequence[State[Any]], audio: Floats, codebooks: int
    ) -> tuple[Floats, Codes]:
        steps = self._front_end.steps(audio)
        latent, codes = self._encoder.run(states, steps)
        return latent, codes

    def decode_steps(self, states: Sequence[State[Any]], codes: Codes, trust: Floats) -> Floats:
        steps: Floats = self._decoder.run(states, codes, trust)[0]
        return steps

    def latent_steps(self, states: Sequence[State[Any]], latent: Floats) -> Floats:
        steps: Floats = self._latent_decoder.run(states, latent)[0]
        return steps

    def predictor(self, prior: PriorCheckpoint) -> "CoreMLPredictor":
        signature = prior_signature(prior.config, "int32", self._options.stateful)
        return CoreMLPredictor(self._graph(prior, signature), prior.config)

    def _graph(self, source: Checkpoint | PriorCheckpoint, signature: Signature) -> _Graph:
        def open_package() -> Any:
            folder = self._packages or self._converted(source, signature)
            return self._runtime(folder / f"{signature.part}.mlpackage", self._compute_units)

        return _Graph(signature, open_package)

    def _converted(self, source: Checkpoint | PriorCheckpoint, signature: Signature) -> Path:
        weights = (
            source.fingerprint if isinstance(source, PriorCheckpoint) else source.weights_digest
        )
        converter = (_GRAPH_VERSION, metadata.version("coremltools"))
        folder = _cache_entry(weights, signature, self._options, converter)
        with _converting:  # coremltools builds its programs in globals
            if not folder.exists():
                from .conversion import convert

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
    def __init__(self, graph: _Graph, config: PriorConfig) -> None:
        self._graph = graph
        self.codebooks = config.codebooks
        self.is_recurrent = config.is_recurrent

    def new_state(self) -> PriorState:
        state = PriorState(
            State(self._graph.new_memory()), (np.empty(0, np.int64), np.empty(0, np.float32))
        )
        self.observe(state, np.full((1, self.codebooks), OMITTED))
        return state

    def observe(self, state: PriorState, codes: Codes) -> Floats:
        _, eos, guesses, trust = self._graph.run([state.caches], codes[None])
        state.guess = guesses[0, -1], trust[0, -1]
        return np.asarray(eos[0])

    def guess(self, state: PriorState) -> tuple[Codes, Floats]:
        return state.guess
