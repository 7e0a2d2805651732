"""What a backend does: make a state, and step some streams by some frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..arrays import Codes, Floats
from ..spec.description import ModelConfig, StageConfig, TowerConfig
from ..spec.predictor import Predictor
from ..spec.prior_file import PriorCheckpoint

Cache = TypeVar("Cache")


@dataclass
class State(Generic[Cache]):
    """One stream's place in one direction. Its size never changes."""

    caches: list[Cache]
    """In the backend's own layout."""
    frames: int = 0


class Backend(Protocol):
    """Immutable: any threads may step at once, so long as no state is in two calls."""

    name: str
    precision: str
    batch_streams: int
    """The most streams that it pays to step together."""
    step_tokens: int
    """The most of one stream. More reuse the weights better, until scores outgrow a cache."""

    def new_state(self, tower: TowerConfig) -> State[Any]: ...

    def encode(self, states: Sequence[State[Any]], steps: Floats) -> tuple[Floats, Codes]:
        """[streams, steps, width] from the front end -> latent and codes, [streams, frames, _]."""

    def decode(self, states: Sequence[State[Any]], codes: Codes, trust: Floats) -> Floats:
        """Both [streams, frames, all codebooks] -> [streams, steps, width] for the back end.

        `trust` scales each code's vector. It is 1 but for guesses at lost frames.
        """

    def predictor(self, prior: PriorCheckpoint) -> Predictor | None:
        """The float prior on this runtime, or None to leave its jobs to the exact one."""


def first_tokens(states: Sequence[State[Any]], stage: StageConfig) -> NDArray[np.int64]:
    """The position in `stage` of each stream's next token."""
    return np.array([state.frames * stage.tokens_per_frame for state in states], np.int64)


def cpu_batch_streams(config: ModelConfig) -> int:
    """A batch reads the weights once but copies its caches, so only small caches gain."""
    stages = config.encoder.stages + config.decoder.stages
    cache_bytes = sum(8 * stage.layers * stage.window_tokens * stage.width for stage in stages)
    return 16 if cache_bytes < 1 << 20 else 1
