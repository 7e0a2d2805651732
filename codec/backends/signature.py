"""What goes into one step of a graph and what comes out, and the host's share of that step.

Graphs hold no counters. The host computes positions and masks, and keeps the KV caches and the
convolution histories, unless the graph is `stateful`. docs/backends.md says the same for exports.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Floats
from ..spec import kv_cache, lookahead
from ..spec.blocks import ConvConfig, StageConfig, Timing
from ..spec.description import ModelConfig
from ..spec.kv_cache import HIDDEN, port_name, ring_slots
from ..spec.prior import STATE_VECTORS, PriorConfig
from .interface import State

INSIDE = "inside"


def noise_port(block_name: str) -> str:
    return f"{block_name.replace('.', '_')}_noise"


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[int, ...]
    """For one frame of one stream. Streams are the first axis."""
    dtype: str = "float32"


@dataclass(frozen=True)
class Memory:
    """Something that a step reads, and the output with which the host then updates it."""

    held: Port
    new: Port
    stage: StageConfig | None = None
    """Whose KV cache this is. None for a convolution's history, which `new` simply replaces."""
    slot_axis: int = 1


@dataclass(frozen=True)
class Signature:
    part: str
    stages: tuple[StageConfig, ...]
    convolutions: tuple[ConvConfig, ...]
    data: tuple[Port, ...]
    results: tuple[Port, ...]
    stateful: bool = False
    """The graph keeps its own memory, with caches oldest token first. Otherwise they are rings."""
    values_transposed: bool = False
    lookahead_frames: int = 0
    noises: tuple[tuple[str, Timing], ...] = ()
    """The name of each block that takes noise, and its timing."""

    def positions(self, stage: StageConfig) -> list[Port]:
        tokens = stage.tokens_per_frame
        return [
            Port(port_name(stage, "cos"), (1, tokens, stage.head_width // 2)),
            Port(port_name(stage, "sin"), (1, tokens, stage.head_width // 2)),
            Port(port_name(stage, "mask"), (1, 1, tokens, ring_slots(stage) + tokens)),
        ]

    def caches(self, stage: StageConfig) -> list[Memory]:
        """Keys, then values, layer by layer."""

        def cache(layer: int, kind: str) -> Memory:
            transposed = self.values_transposed and kind == "values"

            def shape(tokens: int) -> tuple[int, ...]:
                sizes = (stage.head_width, tokens) if transposed else (tokens, stage.head_width)
                return 1, stage.heads, *sizes

            held = Port(port_name(stage, layer, kind), shape(ring_slots(stage)), self._memory_dtype)
            new = Port(port_name(stage, layer, f"new_{kind}"), shape(stage.tokens_per_frame))
            return Memory(held, new, stage, slot_axis=3 if transposed else 2)

        return [cache(layer, kind) for layer in range(stage.layers) for kind in ("keys", "values")]

    def history(self, conv: ConvConfig) -> Memory:
        shape = (1, conv.history_tokens, conv.in_width)
        held = Port(port_name(conv, "history"), shape, self._memory_dtype)
        return Memory(held, Port(port_name(conv, "new_history"), shape))

    @cached_property
    def memories(self) -> list[Memory]:
        caches = [cache for stage in self.stages for cache in self.caches(stage)]
        return caches + [self.history(conv) for conv in self.convolutions]

    @cached_property
    def start_flags(self) -> list[Port]:
        """1 in a stream's first step, and 0 after."""
        flagged = (conv for conv in self.convolutions if conv.repeats_first)
        return [Port(port_name(conv, "is_first"), (1, 1, 1)) for conv in flagged]

    @property
    def edges(self) -> list[Port]:
        """For a model that looks ahead: which frames lie inside the stream."""
        return [Port(INSIDE, (1, self.lookahead_frames + 1))] if self.lookahead_frames else []

    @property
    def noise_ports(self) -> list[Port]:
        return [Port(noise_port(name), (1, t.tokens_per_frame, 1)) for name, t in self.noises]

    @property
    def states(self) -> list[Port]:
        return [memory.held for memory in self.memories if self.stateful]

    @property
    def inputs(self) -> list[Port]:
        positions = (port for stage in self.stages for port in self.positions(stage))
        held = (memory.held for memory in self.memories if not self.stateful)
        return [*self.data, *positions, *self.start_flags, *self.edges, *self.noise_ports, *held]

    @property
    def outputs(self) -> list[Port]:
        return [*self.results, *(memory.new for memory in self.memories if not self.stateful)]

    @property
    def _memory_dtype(self) -> str:
        return "float16" if self.stateful else "float32"

    def new_memory(self) -> dict[str, Floats]:
        """One stream's. Unlike `zeros`, `full` maps the pages now, and not in its first frames."""
        return {m.held.name: np.full(m.held.shape, 0, np.float32) for m in self.memories}

    def position_inputs(self, states: Sequence[State[Any]], frames: int) -> dict[str, Floats]:
        """For streams that now do `frames` more."""
        first_frames = [state.frames for state in states]
        done = np.array(first_frames, np.int64)
        is_first = (done == 0).astype(np.float32).reshape(-1, 1, 1)
        feed = {port.name: is_first for port in self.start_flags}
        if self.lookahead_frames:
            ends = [state.end for state in states]
            feed[INSIDE] = lookahead.inside(first_frames, ends, frames, self.lookahead_frames)
        for name, timing in self.noises:
            feed[noise_port(name)] = lookahead.noise(timing, first_frames, frames)
        for stage in self.stages:
            starts = done * stage.tokens_per_frame
            tokens = frames * stage.tokens_per_frame
            slots = ring_slots(stage)
            mask = kv_cache.attention_mask(stage, starts, tokens, slots)
            if self.stateful:  # the ring, turned so that its oldest slot is first
                for rows, start in zip(mask, starts, strict=True):
                    rows[..., :slots] = np.roll(rows[..., :slots], -start, axis=-1)
            names = (port.name for port in self.positions(stage))
            feed.update(zip(names, (*kv_cache.rotation(stage, starts, tokens), mask), strict=True))
        return feed

    def remember(
        self, held: Mapping[str, Floats], first_frame: int, outputs: Mapping[str, Any], row: int
    ) -> None:
        """Update one stream's memory from its `row` of a step's outputs."""
        for memory in self.memories:
            target = held[memory.held.name][0].swapaxes(0, memory.slot_axis - 1)
            new = outputs[memory.new.name][row].swapaxes(0, memory.slot_axis - 1)
            if memory.stage is None:
                target[:] = new
                continue
            start = first_frame * memory.stage.tokens_per_frame
            for slots, tokens in kv_cache.ring_writes(memory.stage, start, len(new)):
                target[slots] = new[tokens]

    def describe(self) -> dict[str, Any]:
        """As an export's manifest gives it."""
        ports = {"inputs": self.inputs, "outputs": self.outputs, "states": self.states}
        histories = [] if self.stateful else map(self.history, self.convolutions)
        return {name: [*map(asdict, listed)] for name, listed in ports.items()} | {
            "slot_order": "oldest_first" if self.stateful else "ring",
            "hidden_score": HIDDEN,
            "stages": [self._describe_stage(stage) for stage in self.stages],
            "histories": [{"input": h.held.name, "new": h.new.name} for h in histories],
            "start_flags": [port.name for port in self.start_flags],
            "noises": [{"input": noise_port(name), **asdict(t)} for name, t in self.noises],
        }

    def _describe_stage(self, stage: StageConfig) -> dict[str, Any]:
        return {
            **{name: port_name(stage, name) for name in ("cos", "sin", "mask")},
            "tokens_per_frame": stage.tokens_per_frame,
            "slots": ring_slots(stage),
            "head_width": stage.head_width,
            "rope_base": stage.rope_base,
            "rings": [
                {"input": cache.held.name, "new": cache.new.name, "slot_axis": cache.slot_axis}
                for cache in self.caches(stage)
                if not self.stateful
            ],
        }


def codec_signatures(
    config: ModelConfig, integer: str, *, stateful: bool = False, values_transposed: bool = False
) -> list[Signature]:
    """The encoder's, then the decoder's. `integer` is the dtype of codes."""
    codes = Port("codes", (1, 1, config.quantizer.codebooks), integer)
    trust = Port("trust", codes.shape)
    latent = Port("latent", (1, 1, config.quantizer.in_width))
    steps_in = Port("steps", (1, config.steps_per_frame, config.encoder.in_width))
    steps_out = Port("steps", (1, config.steps_per_frame, config.synthesis_width))
    return [
        replace(
            Signature(tower.name, tower.stages, tower.convolutions, data, results),
            stateful=stateful,
            values_transposed=values_transposed,
            lookahead_frames=config.lookahead_frames,
            noises=tuple(tower.noises.items()),
        )
        for tower, data, results in (
            (config.encoder, (steps_in,), (latent, codes)),
            (config.decoder, (codes, trust), (steps_out,)),
        )
    ]


def from_latent(decoder: Signature, config: ModelConfig) -> Signature:
    """The same decoder, with the same memory, given the quantizer's output in place of codes."""
    latent = Port("latent", (1, 1, config.quantizer.out_width))
    return replace(decoder, part="latent_decoder", data=(latent,))


def prior_signature(config: PriorConfig, integer: str, stateful: bool = False) -> Signature:
    shape = (1, 1, config.codebooks)
    results = (
        Port("hidden", (1, 1, config.width)),
        Port("eos", (1, 1)),
        Port("guess", shape, integer),
        Port("trust", shape),
    )
    codes = Port("codes", shape, integer)
    if config.is_recurrent:  # its state is kept as a history is: zeros at first, then replaced
        rows = config.layers * STATE_VECTORS
        state = ConvConfig("prior", config.width, config.width, taps=rows + 1)
        return Signature("prior", (), (state,), (codes,), results, stateful)
    return Signature("prior", (config.stage,), (), (codes,), results, stateful)
