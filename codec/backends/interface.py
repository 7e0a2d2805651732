"""What a backend does: make a stream's state, and step some streams by some frames."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..arrays import OMITTED, Codes, Floats
from ..dsp.beam_search import BeamSearch
from ..dsp.steps import FrontEnd, Synthesizer, front_end, synthesizer
from ..spec.blocks import StageConfig
from ..spec.checkpoint import Checkpoint
from ..spec.description import ModelConfig, TowerConfig
from ..spec.lookahead import ENDLESS
from ..spec.predictor import Predictor
from ..spec.prior_file import PriorCheckpoint

Memory = TypeVar("Memory")

_BATCH_STREAMS = 16


@dataclass
class State(Generic[Memory]):
    """One stream's place in one direction. Its size never changes, and `deepcopy` forks it."""

    memory: Memory
    """The blocks' KV caches and convolution histories, in the backend's own layout."""
    frames: int = 0
    synthesis: Any = None
    """A decoder's `Synthesizer` state."""
    end: int = ENDLESS
    """The stream's length in frames, once that is known. See `Backend.end`."""


class Backend(ABC, Generic[Memory]):
    """Immutable: any threads may step at once, so long as no state is in two calls.

    The synthesizer runs in NumPy, unless a subclass overrides `decode` to run that too.
    """

    name: str
    precision: str
    batch_streams: int
    """Most streams that it pays to step together."""
    step_frames: int
    """Most frames in a step, over all its streams. Longer steps reuse the weights, until the
    activations outgrow the CPU cache."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._config = checkpoint.config

    def __deepcopy__(self, _: object) -> Self:
        return self

    def new_state(self, tower: TowerConfig) -> State[Memory]:
        is_decoder = tower is self._config.decoder
        synthesis = self._synthesizer.new_state() if is_decoder else None
        return State(self._new_memory(tower), synthesis=synthesis)

    @abstractmethod
    def encode(
        self, states: Sequence[State[Memory]], audio: Floats, codebooks: int
    ) -> tuple[Floats, Codes]:
        """Take [streams, delay_samples + whole frames, channels].

        Return the latent, [streams, frames, width], and the codes, [streams, frames, n], where
        `n` is at least `codebooks`.
        """

    def decode(self, states: Sequence[State[Memory]], codes: Codes, trust: Floats) -> Floats:
        """Both [streams, frames, all codebooks] -> [streams, samples, channels].

        `trust` scales each code's vector. It is 1, except for guesses at lost frames.
        """
        steps = self.decode_steps(states, codes, trust)
        return self._synthesizer.step([state.synthesis for state in states], steps)

    def decode_latent(self, states: Sequence[State[Memory]], latent: Floats) -> Floats:
        """`decode` from the quantizer's output on, which is [streams, frames, width]."""
        steps = self.latent_steps(states, latent)
        return self._synthesizer.step([state.synthesis for state in states], steps)

    def end(self, state: State[Memory], frames: int) -> None:
        """Say that a stream has `frames` in all, before it is stepped past them.

        Blocks that look ahead then find their padding there, whatever the steps are given.
        """
        state.end = frames

    def tail(self, state: State[Memory]) -> Floats:
        """The end of a stream whose last frame has been decoded: its delay, or its look-ahead."""
        config = self._config
        if not config.lookahead_frames:
            return self._synthesizer.tail(state.synthesis)
        self.end(state, state.frames)
        nothing = np.full((1, config.lookahead_frames, config.quantizer.codebooks), OMITTED)
        audio = self.decode([state], nothing, np.ones(nothing.shape, np.float32))
        return audio[0, : config.lookahead_samples]

    def predictor(self, prior: PriorCheckpoint) -> Predictor | None:
        """The float prior on this runtime, or None to leave its jobs to the exact one."""
        return None

    @abstractmethod
    def decode_steps(self, states: Sequence[State[Memory]], codes: Codes, trust: Floats) -> Floats:
        """`decode` up to the synthesizer: [streams, steps, width]."""

    @abstractmethod
    def latent_steps(self, states: Sequence[State[Memory]], latent: Floats) -> Floats:
        """`decode_latent` up to the synthesizer."""

    @abstractmethod
    def _new_memory(self, tower: TowerConfig) -> Memory: ...

    @cached_property
    def beam_search(self) -> BeamSearch:
        """In NumPy, on the latent that `encode` gives."""
        return BeamSearch(self._checkpoint)

    @cached_property
    def _front_end(self) -> FrontEnd:
        return front_end(self._config)

    @cached_property
    def _synthesizer(self) -> Synthesizer:
        return synthesizer(self._checkpoint)


def first_tokens(states: Sequence[State[Any]], stage: StageConfig) -> NDArray[np.int64]:
    """The position in `stage` of each stream's next token."""
    return np.array([state.frames * stage.tokens_per_frame for state in states], np.int64)


def frames_in(tokens: int, config: ModelConfig) -> int:
    """How many frames give the densest stage `tokens`. A convolutional model gets fewer."""
    stages = config.encoder.stages + config.decoder.stages
    densest = max((stage.tokens_per_frame for stage in stages), default=1)
    return max(tokens // max(densest, 8 if config.encoder.convolutions else 1), 1)


def cpu_batch_streams(config: ModelConfig) -> int:
    """A batch reads the weights once but copies its KV caches, so only small caches gain."""
    return _BATCH_STREAMS if config.cache_values < config.weight_values / 10 else 1
