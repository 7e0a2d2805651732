"""The linear parts of a quantizer in NumPy, for callers who work with vectors and not codes.

A quantizer maps the encoder's latent into the space of its codebooks, rounds it there, and maps
the result to the decoder's input. That input is in another space than the latent: given the latent
itself, a decoder makes noise.
"""

import numpy as np

from ..arrays import Codes, Floats
from ..errors import InputError
from ..spec.checkpoint import Checkpoint, Weights
from ..spec.quantizers import SplitQuantizerConfig


def unrounded(checkpoint: Checkpoint, latent: Floats) -> Floats:
    """[frames, latent width] -> the decoder's input, as if the codebooks lost nothing."""
    weights = checkpoint.weights
    quantizer = checkpoint.config.quantizer
    groups = [""]
    if isinstance(quantizer, SplitQuantizerConfig):
        if not quantizer.shares_codebooks:
            raise InputError(
                "this model's decoder has codebooks of its own, so only codes lead to it from "
                "the encoder's latent; pass the result of embed(codes), with quantized=True"
            )
        groups = [f".{g}" for g in range(len(quantizer.groups))]
    parts = [
        project(weights, f"output_proj{g}", project(weights, f"input_proj{g}", latent))
        for g in groups
    ]
    return np.asarray(sum(parts))


def embed(checkpoint: Checkpoint, codes: Codes) -> Floats:
    """[frames, codebooks] -> the decoder's input, [frames, width]."""
    weights = checkpoint.weights
    quantizer = checkpoint.config.quantizer
    rows = [weights[quantizer.decoder_codebook_name(k)][column] for k, column in enumerate(codes.T)]
    if isinstance(quantizer, SplitQuantizerConfig):
        parts = [
            project(weights, f"output_proj.{g}", np.sum(rows[group.start : group.stop], axis=0))
            for g, group in enumerate(quantizer.groups)
            if group.start < len(rows)
        ]
        return np.asarray(sum(parts))
    parts = [project(weights, f"quantizers.{k}.out_proj", row) for k, row in enumerate(rows)]
    return project(weights, "output_proj", np.asarray(sum(parts)))


def project(weights: Weights, name: str, x: Floats) -> Floats:
    """By one of the quantizer's affine maps."""
    if f"quantizer.{name}.weight" not in weights:  # its residual is the latent itself
        return x
    bias = weights.get(f"quantizer.{name}.bias", np.float32(0))
    return np.asarray(x @ weights[f"quantizer.{name}.weight"].T + bias)
