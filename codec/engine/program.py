"""Folds a checkpoint into a program: the blocks and weights that the engine runs.

The same bytes serve every CPU, a browser and an app. The engine packs them as it loads.
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..errors import BackendError
from ..spec.blocks import Block, ConvConfig, Limiter, Patch, ResidualConfig, StageConfig, Unpatch
from ..spec.checkpoint import Checkpoint, Weights
from ..spec.description import ModelConfig, TowerConfig
from .blocks import (
    RUN_SAMPLES,
    Convolution,
    EngineBlock,
    Input,
    Limit,
    Residual,
    Transformer,
    after_patch,
    suits_winograd,
)
from .precisions import PRECISIONS, SYNONYMS, Precision, decoder_precision
from .quantizer import Search, codes_to_latent
from .spectral import HarmonicHead, samples_to_features
from .unit import Unit, is_depthwise
from .vocoder import Vocoder
from .writer import ProgramWriter

_VECTOR = 16
_MAX_HEAD_WIDTH = 256


def fits(config: ModelConfig) -> bool:
    """Whether the engine can run a model of this shape."""
    heads = [stage.head_width for stage in config.encoder.stages + config.decoder.stages]
    blocks = config.encoder.blocks + config.decoder.blocks
    widths = heads + [width for block in blocks for width in _widths_in_vectors(block)]
    return (
        all(width % _VECTOR == 0 for width in widths) and max(heads, default=0) <= _MAX_HEAD_WIDTH
    )


def _widths_in_vectors(block: Block) -> list[int]:
    """Those of its widths that the engine takes only in whole vectors."""
    match block:
        case StageConfig(width=width):
            return [width]
        case ResidualConfig(_, branch) if _is_unit(block):
            return [conv.in_width for conv in branch]
        case ConvConfig() if _is_unit(block) or block.activation not in (None, "elu"):
            return [block.in_width]
    return []


def _is_unit(block: ResidualConfig | ConvConfig) -> bool:
    if isinstance(block, ConvConfig):
        return is_depthwise(block)
    return [conv.activation for conv in block.branch] != ["elu", "elu"]


def model_program(checkpoint: Checkpoint, precision: str = "fp32") -> bytes:
    """The program for both directions, in one of `PRECISIONS`."""
    return build_program(checkpoint, precision, ("encoder", "decoder")).tobytes()


def check_runnable(config: ModelConfig, precision: str) -> None:
    if precision not in PRECISIONS:
        choices = ", ".join(PRECISIONS)
        raise BackendError(f"the engine's precision is one of {choices}, not {precision!r}")
    if not fits(config):
        raise BackendError(
            f"the engine needs attention heads of {_VECTOR} to {_MAX_HEAD_WIDTH} values, "
            f"in multiples of {_VECTOR}, as a stage's and a vocoder's widths must be too"
        )


def build_program(
    checkpoint: Checkpoint, precision: str, towers: Collection[str]
) -> NDArray[np.uint8]:
    """A program may leave out either of the `towers`, which are named `encoder` and `decoder`."""
    config, precision = checkpoint.config, SYNONYMS.get(precision, precision)
    check_runnable(config, precision)
    quantizer = config.quantizer
    out = ProgramWriter(b"TWEM")
    out.words(config.sample_rate, config.channels, config.frame_samples, config.delay_samples)
    out.words(quantizer.codebooks, quantizer.codebook_size, quantizer.in_width)
    decodes = "decoder" in towers
    vocoder = [Vocoder(checkpoint.phase)] if decodes and checkpoint.phase else []
    for blocks in (
        _encoder(checkpoint, PRECISIONS[precision].encoder) if "encoder" in towers else [],
        _decoder(checkpoint, decoder_precision(checkpoint, precision)) if decodes else [],
        vocoder,
    ):
        out.words(len(blocks))
        for block in blocks:
            block.write(out)
    out.words(decodes and (config.spectral is None or bool(vocoder)))
    if config.lookahead_samples:
        out.words(config.lookahead_samples)
    return out.finish()


def _encoder(checkpoint: Checkpoint, precision: Precision) -> list[EngineBlock]:
    config = checkpoint.config
    blocks = samples_to_features(config) if config.spectral else []
    patch = _add_tower(
        blocks, config.encoder, config.steps_per_frame, checkpoint.weights, precision
    )
    return [*blocks, Search(checkpoint, patch, precision.searches_exactly)]


def _decoder(checkpoint: Checkpoint, precision: Precision) -> list[EngineBlock]:
    config = checkpoint.config
    blocks = codes_to_latent(checkpoint, precision)
    _add_tower(blocks, config.decoder, 1, checkpoint.weights, precision)
    if config.spectral:
        blocks.append(HarmonicHead(config.spectral, checkpoint.weights))
    return blocks


def _add_tower(
    blocks: list[EngineBlock],
    tower: TowerConfig,
    tokens: int,
    weights: Weights,
    precision: Precision,
) -> int:
    """`tokens` go in each frame. Patching goes into the weights on either side of it.

    Returns:
        The size of a patch that is left at the end.
    """

    def convolution(conv: ConvConfig) -> Convolution:
        return _convolution(conv, tokens, weights, precision)

    def transformer(stage: StageConfig) -> Transformer:
        return Transformer(stage, weights, precision.transformer(stage), precision.caches)

    patch = 1
    for block in tower.blocks:
        match block:
            case Patch(size):
                patch = size
                tokens //= size
            case Unpatch(size):
                assert isinstance(blocks[-1], Convolution)
                blocks[-1] = blocks[-1].unpatched(size)
                tokens *= size
            case StageConfig(name, projects=True):
                around = precision.projections
                inward = after_patch(weights[f"{name}.input_proj.weight"], patch)
                blocks.append(Convolution(inward, around))
                blocks.append(transformer(block))
                blocks.append(Convolution(weights[f"{name}.output_proj.weight"], around))
                patch = 1
            case StageConfig():
                blocks.append(transformer(block))
            case Limiter(soft):
                blocks.append(Limit(soft))
            case ConvConfig() | ResidualConfig() if _is_unit(block):
                blocks.append(Unit(block, tokens, weights, precision))
            case ConvConfig():
                tokens //= block.stride
                blocks.append(convolution(block))
            case ResidualConfig(_, (inner, outer)):
                blocks.append(Residual(convolution(inner), convolution(outer)))
    return patch


def _convolution(
    conv: ConvConfig, rows: int, weights: Weights, precision: Precision
) -> Convolution:
    weight = _ungrouped(weights[f"{conv.name}.weight"], conv.groups)
    is_fast = suits_winograd(conv, rows)
    plain = Convolution(
        weight.mT.reshape(conv.out_width, -1),
        precision.convolution(conv, rows, is_fast),
        weights[f"{conv.name}.bias"] if conv.bias else None,
        conv.taps,
        conv.stride,
        Input(conv, weights),
        is_fast,
    )
    makes_samples = conv.out_width == conv.stride == 1 and rows % RUN_SAMPLES == 0
    return plain.in_runs() if makes_samples else plain


def _ungrouped(weight: Floats, groups: int) -> Floats:
    """[outputs, inputs of a group, taps] -> [outputs, all inputs, taps], padded with zeros."""
    if groups == 1:
        return weight
    by_group = weight.reshape(groups, -1, *weight.shape[1:])
    dense = np.zeros((groups, by_group.shape[1], groups, *weight.shape[1:]), np.float32)
    dense[range(groups), :, range(groups)] = by_group
    return dense.reshape(len(weight), -1, weight.shape[2])
