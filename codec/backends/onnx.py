"""The default backend: ONNX Runtime on the CPU, reading each stream's caches in place."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from ..arrays import Codes, Floats
from ..spec import kv_cache
from ..spec.checkpoint import Checkpoint
from ..spec.description import StageConfig, TowerConfig
from ..spec.kv_cache import port_name
from ..spec.prior_file import PriorCheckpoint
from ..system.cores import usable_cores
from .interface import State, cpu_batch_streams, first_tokens
from .onnx_graph import decoder_graph, encoder_graph


class Ring(NamedTuple):
    keys: Floats
    """[layers, streams, heads, slots, head_width]"""
    values: Floats
    """[layers, streams, heads, head_width, slots]: transposed, as the product wants them."""


States = Sequence[State[Ring]]


class OnnxBackend:
    name = "onnx"
    step_tokens = 128

    def __init__(self, checkpoint: Checkpoint, threads: int | None, precision: str) -> None:
        self._checkpoint, self._config = checkpoint, checkpoint.config
        self.precision = precision
        self._threads = threads or min(usable_cores(), 4)  # the steps are too small for more
        self._sessions: dict[object, onnxruntime.InferenceSession] = {}
        self._building = threading.Lock()
        self.batch_streams = cpu_batch_streams(checkpoint.config)

    def new_state(self, tower: TowerConfig) -> State[Ring]:
        def ring(stage: StageConfig) -> Ring:
            outer, slots = (stage.layers, 1, stage.heads), kv_cache.ring_slots(stage)
            # Unlike `zeros`, `full` maps the pages now, and not in a live stream's first frames.
            return Ring(
                np.full((*outer, slots, stage.head_width), 0, np.float32),
                np.full((*outer, stage.head_width, slots), 0, np.float32),
            )

        return State([ring(stage) for stage in tower.stages])

    def encode(self, states: States, steps: Floats) -> tuple[Floats, Codes]:
        tower, frames = self._config.encoder, steps.shape[1] // self._config.steps_per_frame
        latent, codes = self._step(encoder_graph, tower, states, frames, {"steps": steps})
        return latent, codes

    def decode(self, states: States, codes: Codes, trust: Floats) -> Floats:
        tower, frames = self._config.decoder, codes.shape[1]
        feed = {"codes": codes, "trust": trust}
        steps: Floats = self._step(decoder_graph, tower, states, frames, feed)[0]
        return steps

    def predictor(self, prior: PriorCheckpoint) -> None:
        return None

    def _session(self, build: Callable[[Checkpoint, bool], bytes]) -> onnxruntime.InferenceSession:
        """Built on first use, since many programs need only one direction."""
        with self._building:
            if build not in self._sessions:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = self._threads
                options.log_severity_level = 3
                # Live streams idle between frames, and a spinning pool would burn that time.
                options.add_session_config_entry("session.force_spinning_stop", "1")
                self._sessions[build] = onnxruntime.InferenceSession(
                    build(self._checkpoint, self.precision == "int8"),
                    options,
                    providers=["CPUExecutionProvider"],
                )
            return self._sessions[build]

    def _step(
        self,
        build: Callable[[Checkpoint, bool], bytes],
        tower: TowerConfig,
        states: States,
        frames: int,
        feed: dict[str, Any],
    ) -> list[Any]:
        for index, stage in enumerate(tower.stages):
            feed |= _stage_inputs(stage, [state.caches[index] for state in states], states, frames)
        outputs: list[Any] = self._session(build).run(None, feed)

        results = len(outputs) - 2 * sum(stage.layers for stage in tower.stages)
        first = results
        for index, stage in enumerate(tower.stages):
            news = outputs[first : (first := first + 2 * stage.layers)]
            keys, values = np.array(news[0::2]), np.array(news[1::2])
            for row, state in enumerate(states):
                ring, start = state.caches[index], state.frames * stage.tokens_per_frame
                for slots, tokens in kv_cache.ring_writes(stage, start, keys.shape[-2]):
                    ring.keys[:, 0, :, slots] = keys[:, row, :, tokens]
                    ring.values[:, 0, :, :, slots] = values[:, row, :, :, tokens]
        for state in states:
            state.frames += frames
        return outputs[:results]


def _stage_inputs(
    stage: StageConfig, rings: list[Ring], states: States, frames: int
) -> dict[str, Floats]:
    starts, tokens = first_tokens(states, stage), frames * stage.tokens_per_frame
    cos, sin = kv_cache.rotation(stage, starts, tokens)
    mask = kv_cache.attention_mask(stage, starts, tokens, kv_cache.ring_slots(stage))
    inputs = {
        port_name(stage, "cos"): cos,
        port_name(stage, "sin"): sin,
        port_name(stage, "mask"): mask,
    }
    keys, values = rings[0]
    if len(rings) > 1:
        keys, values = (np.concatenate(parts, axis=1) for parts in zip(*rings, strict=True))
    for layer in range(stage.layers):
        inputs[port_name(stage, layer, "keys")] = keys[layer]
        inputs[port_name(stage, layer, "values")] = values[layer]
    return inputs
