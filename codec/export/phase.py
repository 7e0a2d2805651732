"""The vocoder's place in an export: a graph from the decoder's log magnitudes to samples."""

from typing import Any

import numpy as np

from ..arrays import Floats
from ..backends.signature import Port, Signature
from ..dsp.learned_phase import LearnedPhase
from ..dsp.vocoder_graph import STATE_SHAPES
from ..spec.checkpoint import Weights
from ..spec.phase import BINS, FRAME_HOPS, FRAME_SAMPLES, OVERLAP_SAMPLES


class _VocoderSignature(Signature):
    def describe(self) -> dict[str, Any]:
        """A host treats its state as it does a convolution's history."""
        histories = [{"input": name, "new": f"new_{name}"} for name in STATE_SHAPES]
        return super().describe() | {"histories": histories}


def vocoder_signature() -> Signature:
    state = [Port(name, (1, *shape)) for name, shape in STATE_SHAPES.items()]
    new_state = [Port(f"new_{port.name}", port.shape) for port in state]
    steps = Port("steps", (1, FRAME_HOPS, BINS))
    audio = (Port("audio", (1, FRAME_SAMPLES)), Port("tail", (1, OVERLAP_SAMPLES)))
    return _VocoderSignature("vocoder", (), (), (steps, *state), (*audio, *new_state))


def vocoder_vectors(weights: Weights, steps: Floats) -> dict[str, Floats]:
    """The graph's outputs for each frame of [hops, BINS], by the NumPy reference."""
    vocoder = LearnedPhase(weights)
    state = vocoder.new_state()
    frames = []
    for frame in steps.reshape(-1, 1, FRAME_HOPS, BINS):
        audio = vocoder.step([state], frame)[0, :, 0]
        new_state = {f"new_{name}": state[name].copy() for name in STATE_SHAPES}
        frames.append({"audio": audio, "tail": vocoder.tail(state)[:, 0], **new_state})
    return {f"vocoder.{name}": np.array([frame[name] for frame in frames]) for name in frames[0]}
