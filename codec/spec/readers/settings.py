"""Checked access to the settings of a `config.json`. docs/models.md states the limits."""

import math

from ...errors import ModelError
from ..blocks import StageConfig
from ..description import Json

MAX_SIZE = 65_536
MAX_COUNT = 256
"""Of layers, heads and modules."""
MAX_WINDOW_TOKENS = 16_384
MAX_ROPE_BASE = 10**9
MAX_TAPS = 64
_MAX_STRIDES = 8


def size(raw: Json, key: str, most: int = MAX_SIZE) -> int:
    value = raw[key]
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not 1 <= value <= most or value % 1:
        raise ModelError(f"{key} must be a positive integer up to {most:,}, not {value!r:.40}")
    return int(value)


def strides(raw: Json, key: str, samples_each: int = 1) -> list[int]:
    """A list of them. A frame has `samples_each` times their product."""
    found = [size({"a ratio": ratio}, "a ratio", MAX_TAPS) for ratio in raw[key]]
    if not 1 <= len(found) <= _MAX_STRIDES or math.prod(found) * samples_each > MAX_SIZE:
        raise ModelError(f"{key}: 1 to {_MAX_STRIDES}, for {MAX_SIZE:,} samples at most")
    return found


def expect(raw: Json, key: str, *implemented: object) -> None:
    if raw[key] not in implemented:
        choices = " or ".join(map(repr, implemented))
        raise ModelError(f"{key} = {raw[key]!r:.40} is not implemented (only {choices})")


def refuse_unknown(raw: Json, known: set[str]) -> None:
    if unknown := sorted(set(raw) - known):
        raise ModelError(f"the setting {unknown[0]!r:.40} is not implemented")


def checked_stage(stage: StageConfig) -> StageConfig:
    if stage.head_width % 2 or not (stage.own_head_width or stage.attention_width == stage.width):
        raise ModelError(f"{stage.name}: its width must give each head an even width")
    if not 2 <= stage.window_tokens <= MAX_WINDOW_TOKENS:
        raise ModelError(f"{stage.name}: its window must span 2 to {MAX_WINDOW_TOKENS:,} tokens")
    return stage
