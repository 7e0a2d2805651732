"""Divides the work of several streams into backend steps."""

from collections.abc import Iterator, Sequence

from ..spec.description import ModelConfig
from . import Backend


def plan_steps(
    frames_ready: Sequence[int], config: ModelConfig, backend: Backend
) -> Iterator[tuple[list[int], int]]:
    """Yield (the streams to step, by how many frames) until no frame is left."""
    densest = max(stage.tokens_per_frame for stage in config.encoder.stages)
    left = list(frames_ready)
    while members := [i for i, frames in enumerate(left) if frames][: backend.batch_streams]:
        frames = min(max(backend.step_tokens // densest, 1), *(left[i] for i in members))
        yield members, frames
        for i in members:
            left[i] -= frames
