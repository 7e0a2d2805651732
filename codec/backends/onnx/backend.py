"""ONNX Runtime on the CPU: the default where the C engine was not built."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime

from ...arrays import Codes, Floats
from ...spec.checkpoint import Checkpoint
from ...spec.description import TowerConfig
from ...system.cores import usable_cores
from ...system.locks import ForkSafeLock
from ..interface import Backend, State, cpu_batch_streams, frames_in
from ..signature import codec_signatures
from .graph import decoder_graph, encoder_graph, latent_decoder_graph

Arrays = dict[str, Floats]
"""A stream's KV caches and convolution histories, by the name of the graph input that each is."""
States = Sequence[State[Arrays]]
_Build = Callable[[Checkpoint, bool], bytes]


class OnnxBackend(Backend[Arrays]):
    name = "onnx"

    def __init__(self, checkpoint: Checkpoint, threads: int | None, precision: str) -> None:
        super().__init__(checkpoint)
        self.precision = precision
        self.batch_streams = cpu_batch_streams(checkpoint.config)
        self.step_frames = frames_in(128, checkpoint.config)
        self._threads = threads or min(usable_cores(), 4)  # the steps are too small for more
        self._sessions: dict[_Build, onnxruntime.InferenceSession] = {}
        self._building = ForkSafeLock()
        signatures = codec_signatures(checkpoint.config, "int64", values_transposed=True)
        self._signatures = {signature.part: signature for signature in signatures}

    def decode_steps(self, states: States, codes: Codes, trust: Floats) -> Floats:
        feed = {"codes": codes, "trust": trust}
        steps: Floats = self._step(decoder_graph, "decoder", states, codes.shape[1], feed)["steps"]
        return steps

    def latent_steps(self, states: States, latent: Floats) -> Floats:
        feed = {"latent": latent}
        outputs = self._step(latent_decoder_graph, "decoder", states, latent.shape[1], feed)
        steps: Floats = outputs["steps"]
        return steps

    def encode(self, states: States, audio: Floats, codebooks: int) -> tuple[Floats, Codes]:
        steps = self._front_end.steps(audio)
        frames = steps.shape[1] // self._config.steps_per_frame
        outputs = self._step(encoder_graph, "encoder", states, frames, {"steps": steps})
        return outputs["latent"], outputs["codes"]

    def _new_memory(self, tower: TowerConfig) -> Arrays:
        return self._signatures[tower.name].new_memory()

    def _session(self, build: _Build) -> onnxruntime.InferenceSession:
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
        self, build: _Build, part: str, states: States, frames: int, feed: dict[str, Any]
    ) -> dict[str, Any]:
        signature = self._signatures[part]
        session = self._session(build)
        feed |= signature.position_inputs(states, frames)
        for name, alone in states[0].memory.items():  # a lone stream's caches are read in place
            feed[name] = np.concatenate([s.memory[name] for s in states]) if states[1:] else alone
        names = [port.name for port in signature.outputs]
        outputs = dict(zip(names, session.run(names, feed), strict=True))
        for row, state in enumerate(states):
            signature.remember(state.memory, state.frames, outputs, row)
            state.frames += frames
        return outputs
