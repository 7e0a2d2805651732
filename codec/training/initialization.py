"""The shape of a new spectral model, and the weights that its training starts from."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..arrays import CODEBOOK_SIZE
from ..dsp.features import harmonic_combs, mel_centres, pitch_basis, triangles
from ..nn.codec import Codec
from ..nn.network import HarmonicHead
from ..nn.quantizers import CosineQuantizer
from ..spec.description import Json, ModelConfig, SpectralConfig
from ..spec.readers.spectral import MODEL_TYPE


def mini_config() -> Json:
    """The `config.json` of a new model."""

    def patch(size: int) -> Json:
        return {"module_type": "PatchedPretransform", "patch_size": size}

    def stage(inputs: int, outputs: int, layers: int, seconds: float) -> Json:
        return {
            "module_type": "Transformer",
            "input_dimension": inputs,
            "output_dimension": outputs,
            "num_layers": layers,
            "context_duration": seconds,
            "d_model": 256,
            "dim_feedforward": 768,
            "num_heads": 4,
            "max_period": 10000,
            "causal": True,
            "gating": "none",
            "norm": "layer_norm",
            "positional_embedding": "rope",
        }

    spectral = {
        "fft_samples": 512,
        "hop_samples": 160,
        "mel_bands": 80,
        "fine_bins": 112,
        "pitches": 256,
        "pitch_width": 32,
        "voicing_bands": 15,
        "formant_bands": 49,
    }
    hop = SpectralConfig(**spectral)
    return {
        "model_type": MODEL_TYPE,
        "sample_rate": 16_000,
        "number_channels": 1,
        "downsample_rate": 1280,
        "spectral": spectral,
        "encoder_kwargs": [
            patch(2),
            stage(2 * hop.feature_width, 128, layers=1, seconds=0.32),
            patch(4),
            stage(512, 256, layers=2, seconds=0.48),
        ],
        "quantizer_type": "rlfq",
        "quantizer_kwargs": {
            "input_dim": 256,
            "output_dim": 256,
            "rvq_dim": 256,
            "num_quantizers": 16,
            "codebook_size": CODEBOOK_SIZE,
            "codebook_dim": 8,
        },
        "decoder_kwargs": [
            stage(256, 768, layers=2, seconds=0.48),
            patch(4),
            stage(192, 2 * sum(hop.head_widths), layers=3, seconds=0.32),
            patch(2),
        ],
    }


def spread_unit_vectors(count: int, width: int) -> Tensor:
    """Points that have pushed each other apart on the unit sphere."""
    points = F.normalize(torch.randn(count, width), dim=1)
    for step in np.linspace(0.1, 0.005, 200):
        closeness = (20 * points @ points.T).fill_diagonal_(-torch.inf).softmax(1)
        push = closeness @ points
        push -= points * (push * points).sum(1, keepdim=True)
        points = F.normalize(points - 4 * step * push, dim=1)
    return points


@torch.no_grad()
def new_network(config: ModelConfig) -> Codec:
    """Random layers, evenly spread codebooks, and a head that already knows each pitch's comb."""
    network = Codec(config)
    # Fixed, even codebooks cannot collapse and need no commitment loss. The rounding is that of
    # the stored weights.
    rows = spread_unit_vectors(CODEBOOK_SIZE, config.quantizer.code_width).half()
    assert isinstance(network.quantizer, CosineQuantizer)
    for book in network.quantizer.books:
        book.codebook.weight.copy_(rows)

    head = network.head
    spectral = config.spectral
    rate = config.sample_rate
    assert isinstance(head, HarmonicHead)
    assert spectral is not None
    bands = triangles(mel_centres(spectral.voicing_bands, spectral.bins, rate), spectral.bins)
    head.bias.copy_(torch.linspace(-2, -4, spectral.bins))
    head.pitch.copy_(torch.from_numpy(pitch_basis(spectral)))
    head.combs.copy_(torch.from_numpy(harmonic_combs(spectral, rate)))
    head.voicing.copy_(torch.from_numpy(bands) * 1.5)
    return network
