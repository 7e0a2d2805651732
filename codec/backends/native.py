"""The C engine: the fastest backend on a CPU, and the default wherever it was built."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..arrays import Codes, Floats
from ..engine import library
from ..engine.library import StateHandle
from ..engine.model import DECODE, ENCODE, EngineModel
from ..engine.program import build_program, check_runnable
from ..spec.blocks import Unpatch
from ..spec.checkpoint import Checkpoint
from ..spec.description import TowerConfig
from ..system.cache import Bytes, cached
from ..system.cores import usable_cores
from ..system.locks import ForkSafeLock
from .interface import Backend, State, frames_in

States = Sequence[State[StateHandle]]

_BATCH_STREAMS = 16
# A lighter model's live frames are over before a thread has woken, so only its files get help.
_HEAVY_WEIGHTS = 10_000_000


class NativeBackend(Backend[StateHandle]):
    name = "native"

    def __init__(self, checkpoint: Checkpoint, threads: int | None, precision: str) -> None:
        super().__init__(checkpoint)
        config = checkpoint.config
        check_runnable(config, precision)
        self.precision = precision
        self.isa = library.instruction_set()
        self.step_frames = frames_in(384, config)
        # A batch shares each pass over the weights, but never one over the caches.
        self.batch_streams = _BATCH_STREAMS if config.cache_values < config.weight_values / 4 else 1
        self._threads = threads or min(usable_cores(), 4)
        self._shared_frames = 1 if config.weight_values > _HEAVY_WEIGHTS else 2 * _BATCH_STREAMS
        self._engines: dict[str, EngineModel] = {}
        self._packing = ForkSafeLock()

    def encode(self, states: States, audio: Floats, codebooks: int) -> tuple[Floats, Codes]:
        fresh = audio[:, self._config.delay_samples :]  # the engine keeps what came before
        streams = [state.memory for state in states]
        latent, codes = self._engines["encoder"].encode(streams, fresh, codebooks)
        for state in states:
            state.frames += codes.shape[1]
        return latent, codes

    def decode(self, states: States, codes: Codes, trust: Floats) -> Floats:
        if not self._engines["decoder"].info.synthesizes:
            return super().decode(states, codes, trust)
        samples = self._decode(states, codes, trust, to_samples=True)
        return samples.reshape(len(states), -1, self._config.channels)

    def decode_latent(self, states: States, latent: Floats) -> Floats:
        if not self._engines["decoder"].info.synthesizes:
            return super().decode_latent(states, latent)
        samples = self._decode_latent(states, latent, to_samples=True)
        return samples.reshape(len(states), -1, self._config.channels)

    def latent_steps(self, states: States, latent: Floats) -> Floats:
        steps = self._decode_latent(states, latent, to_samples=False)
        return steps.reshape(len(states), -1, self._config.synthesis_width)

    def end(self, state: State[StateHandle], frames: int) -> None:
        library.require().tw_stream_end(state.memory.address, frames)

    def tail(self, state: State[StateHandle]) -> Floats:
        engine = self._engines["decoder"]
        has_vocoder = self._config.spectral and engine.info.synthesizes
        return engine.tail(state.memory) if has_vocoder else super().tail(state)

    def decode_steps(self, states: States, codes: Codes, trust: Floats) -> Floats:
        steps = self._decode(states, codes, trust, to_samples=False)
        return steps.reshape(len(states), -1, self._config.synthesis_width)

    def round_trip_from(self, frame: int) -> Callable[[], object]:
        """For timing: a call takes a frame of silence both ways, in a stream of `frame` frames."""
        config = self._config
        encoding, decoding = self.new_state(config.encoder), self.new_state(config.decoder)
        for state in (encoding, decoding):
            library.require().tw_stream_seek(state.memory.address, frame)
        audio = np.zeros(
            (1, config.delay_samples + config.frame_samples, config.channels), np.float32
        )
        trust = np.ones((1, 1, 1), np.float32)
        return lambda: self.decode([decoding], self.encode([encoding], audio, 1)[1], trust)

    def _decode(self, states: States, codes: Codes, trust: Floats, *, to_samples: bool) -> Floats:
        streams = [state.memory for state in states]
        out = self._engines["decoder"].decode(streams, codes, trust, to_samples=to_samples)
        for state in states:
            state.frames += codes.shape[1]
        return out

    def _decode_latent(self, states: States, latent: Floats, *, to_samples: bool) -> Floats:
        first = self._config.decoder.blocks[0]
        if isinstance(first, Unpatch):  # the program has folded it into the quantizer's weights
            latent = latent.reshape(*latent.shape[:2], -1, first.size).mT.reshape(latent.shape)
        streams = [state.memory for state in states]
        out = self._engines["decoder"].decode_latent(streams, latent, to_samples=to_samples)
        for state in states:
            state.frames += latent.shape[1]
        return out

    def _new_memory(self, tower: TowerConfig) -> StateHandle:
        """A tower is packed with its first stream, since many programs need only one direction."""
        with self._packing:
            if tower.name not in self._engines:
                self._engines[tower.name] = EngineModel(
                    self._program(tower), self.isa, self._threads, self._shared_frames
                )
        direction = ENCODE if tower is self._config.encoder else DECODE
        return self._engines[tower.name].new_stream(direction)

    def _program(self, tower: TowerConfig) -> Bytes:
        """A heavy model's comes from the cache, already packed for this CPU."""
        checkpoint = self._checkpoint
        build = partial(build_program, checkpoint, self.precision, [tower.name])
        if self._config.weight_values <= _HEAVY_WEIGHTS:
            return build()
        key = f"{checkpoint.source_digest} {tower.name} {self.precision} {self.isa}"
        return cached(key, lambda: library.pack(build(), self.isa))
