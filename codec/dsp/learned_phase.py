"""The learned-phase vocoder as a synthesizer: `vocoder_graph.py`, run in NumPy.

Each hop builds on the last, so rounding errors grow into another waveform that sounds the same.
Compare two ports a frame at a time from one state, and whole clips by their spectra.
"""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from ..spec.checkpoint import Weights
from ..spec.phase import FRAME_HOPS, OVERLAP_SAMPLES
from .ops import NumpyOps
from .vocoder_graph import STATE_SHAPES, VocoderGraph

VocoderState = dict[str, Floats]
"""One stream's arrays of `STATE_SHAPES`, and its last frame's `tail`."""


class LearnedPhase:
    """A `Synthesizer` for a model whose checkpoint has `phase` weights.

    Example:
        vocoder = LearnedPhase(checkpoint.phase)
        audio = vocoder.step([vocoder.new_state()], log_magnitude[None])[0]
    """

    def __init__(self, weights: Weights) -> None:
        self._graph = VocoderGraph(NumpyOps(), weights)

    def new_state(self) -> VocoderState:
        shapes = STATE_SHAPES | {"tail": (OVERLAP_SAMPLES,)}
        return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}

    def step(self, states: Sequence[VocoderState], log_magnitude: Floats) -> Floats:
        """[streams, the hops of whole frames, BINS] -> [streams, samples, 1]"""
        carried = {name: np.array([state[name] for state in states]) for name in STATE_SHAPES}
        audio = []
        for hop in range(0, log_magnitude.shape[1], FRAME_HOPS):
            outputs = self._graph(carried | {"steps": log_magnitude[:, hop : hop + FRAME_HOPS]})
            carried = {name: outputs[f"new_{name}"] for name in STATE_SHAPES}
            audio.append(outputs["audio"])
        for name, rows in (carried | {"tail": outputs["tail"]}).items():
            for state, row in zip(states, rows, strict=True):
                state[name][:] = row
        return np.concatenate(audio, axis=1)[..., None]

    def tail(self, state: VocoderState) -> Floats:
        """[OVERLAP_SAMPLES, 1]: a draft of the samples that no further frame will complete."""
        return state["tail"][:, None].copy()
