"""The vocoder's place in an export: a graph from the decoder's log magnitudes to samples."""

from typing import Any

import numpy as np

from ..arrays import Floats
from ..backends.signature import Port, Signature
from ..backends.torch.vocoder_graph import STATE_SHAPES
from ..dsp.learned_phase import LearnedPhase
from ..spec.checkpoint import Weights
from ..spec.phase import BINS, FRAME_HOPS, FRAME_SAMPLES, LOG_FLOOR, OVERLAP_SAMPLES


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
        outputs = {
            "audio": audio,
            "tail": vocoder.tail(state)[:, 0],
            "new_past_steps": state.log_magnitude - LOG_FLOOR,
            "new_magnitude": [state.magnitude],
            "new_phasor": [state.phasor.real, state.phasor.imag],
            "new_overlap": state.overlap,
            "new_noise_hop": [state.noise_hop],
        }
        frames.append({name: np.array(values, np.float32) for name, values in outputs.items()})
    return {f"vocoder.{name}": np.array([frame[name] for frame in frames]) for name in frames[0]}
