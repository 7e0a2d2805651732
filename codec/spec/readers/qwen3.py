"""Qwen3-TTS's 12 Hz tokenizer: Mimi's encoder, and a decoder of a transformer and a vocoder."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ...arrays import Floats
from ...errors import ModelError
from ..blocks import Block, ConvConfig, Limiter, ResidualConfig, StageConfig, Unpatch
from ..description import Json, ModelConfig, TowerConfig
from ..quantizers import SplitQuantizerConfig
from . import mimi
from .settings import MAX_COUNT, MAX_ROPE_BASE, checked_stage, expect, size, strides
from .tensors import StoredTensors

MODEL_TYPE = "qwen3_tts_tokenizer_12hz"

_TAPS = 7
_DILATIONS = (1, 3, 9)
_CONVNEXT_GROWTH = 4
_FIXED = {
    "attention_bias": False,
    "hidden_act": "silu",
    "num_semantic_quantizers": 1,
    "rms_norm_eps": 1e-5,
}
# The makers' package ignores the encoder's `sliding_window`, and attends to the whole recording.
# A stream's state has a fixed size, so ours gives their codes for the first 30 s.
_ENCODER_WINDOW_TOKENS = 750
_TRANSFORMER = "decoder.pre_transformer"


def describe(raw: Json) -> ModelConfig:
    encoding = mimi.describe({**raw["encoder_config"], "sliding_window": _ENCODER_WINDOW_TOKENS})
    quantizer = encoding.quantizer
    expect(raw, "input_sample_rate", encoding.sample_rate)
    expect(raw, "output_sample_rate", encoding.sample_rate)
    expect(raw["encoder_config"], "num_semantic_quantizers", 1)
    codebooks = size(raw, "encoder_valid_num_quantizers", quantizer.codebooks)

    decoding = {**_FIXED, **raw["decoder_config"]}
    for key, value in _FIXED.items():
        expect(decoding, key, value)
    expect(decoding, "num_quantizers", max(codebooks, 2))
    expect(decoding, "codebook_size", quantizer.codebook_size)
    expect(decoding, "codebook_dim", quantizer.in_width)
    expect(decoding, "codebook_dim", 2 * quantizer.code_width)
    ratios = strides(decoding, "upsampling_ratios")
    rates = strides(decoding, "upsample_rates")
    if math.prod(ratios + rates) != encoding.frame_samples:
        raise ModelError(f"upsample_rates must make a frame of {encoding.frame_samples} samples")

    assert isinstance(quantizer, SplitQuantizerConfig)
    blocks = (*_transformer(decoding), *_upsampler(decoding, ratios), *_vocoder(decoding, rates))
    return replace(
        encoding,
        quantizer=replace(quantizer, group_codebooks=(1, codebooks - 1), shares_codebooks=False),
        decoder=TowerConfig("decoder", quantizer.out_width, blocks),
    )


def _transformer(raw: Json) -> Iterator[Block]:
    latent_width = size(raw, "latent_dim")
    width = size(raw, "hidden_size")
    heads = size(raw, "num_attention_heads", MAX_COUNT)
    expect(raw, "num_key_value_heads", heads)
    stage = StageConfig(
        name="decoder.stage",
        in_width=width,
        out_width=width,
        width=width,
        ffn_width=size(raw, "intermediate_size"),
        heads=heads,
        layers=size(raw, "num_hidden_layers", MAX_COUNT),
        tokens_per_frame=1,
        window_tokens=size(raw, "sliding_window"),
        rope_base=float(size(raw, "rope_theta", MAX_ROPE_BASE)),
        projects=False,
        own_head_width=size(raw, "head_dim"),
        rms_norm=True,
        swiglu=True,
    )
    yield ConvConfig("decoder.pre_conv", size(raw, "codebook_dim"), latent_width, 3)
    yield ConvConfig("decoder.input_proj", latent_width, width, 1)
    yield checked_stage(stage)
    yield ConvConfig("decoder.output_proj", width, latent_width, 1, activation="rms_norm")


def _upsampler(raw: Json, ratios: list[int]) -> Iterator[Block]:
    """Blocks are named as in the checkpoint, with underscores for its dots."""
    width = size(raw, "latent_dim")
    wide = _CONVNEXT_GROWTH * width
    for level, ratio in enumerate(ratios):
        yield ConvConfig(f"decoder.upsample_{level}_0", width, width * ratio, 1)
        yield Unpatch(ratio, width * ratio)
        name = f"decoder.upsample_{level}_1"
        convnext = (
            ConvConfig(f"{name}.dwconv", width, width, _TAPS, groups=width),
            ConvConfig(f"{name}.pwconv1", width, wide, 1, activation="layer_norm"),
            ConvConfig(f"{name}.pwconv2", wide, width, 1, activation="gelu"),
        )
        yield ResidualConfig(name, convnext)


def _vocoder(raw: Json, rates: list[int]) -> Iterator[Block]:
    width = size(raw, "decoder_dim")
    if width % (1 << len(rates)):
        raise ModelError(f"decoder_dim must halve {len(rates)} times")
    yield ConvConfig("decoder.decoder_0", size(raw, "latent_dim"), width, _TAPS)
    for level, rate in enumerate(rates, 1):
        prefix = f"decoder.decoder_{level}_block"
        yield ConvConfig(f"{prefix}_1", width, width // 2 * rate, 2, activation="snake")
        width //= 2
        yield Unpatch(rate, width * rate)
        for index, dilation in enumerate(_DILATIONS, 2):
            name = f"{prefix}_{index}"
            outer = ConvConfig(f"{name}.conv2", width, width, 1, activation="snake")
            inner = replace(outer, name=f"{name}.conv1", taps=_TAPS, dilation=dilation)
            yield ResidualConfig(name, (inner, outer))
    yield ConvConfig(f"decoder.decoder_{len(rates) + 2}", width, 1, _TAPS, activation="snake")
    yield Limiter(soft=False)


def convert(config: ModelConfig, stored: StoredTensors) -> None:
    assert isinstance(config.quantizer, SplitQuantizerConfig)
    names = [name for name in stored if name.startswith("encoder.")]
    encoder = StoredTensors({name.removeprefix("encoder."): stored.pop(name) for name in names})
    mimi.convert_tower(config.encoder, encoder)
    mimi.convert_quantizer(config.quantizer, encoder)
    unused = "quantizer.acoustic_residual_vector_quantizer.layers."  # the later codebooks
    stored.update((name, tensor) for name, tensor in encoder.items() if not name.startswith(unused))
    _convert_codebooks(config.quantizer, stored)

    for block, following in pairwise(config.decoder.blocks):
        if isinstance(block, StageConfig):
            mimi.convert_stage(block, _TRANSFORMER, stored)
        elif isinstance(block, ConvConfig) and block.name.endswith("_proj"):
            _convert_linear(block, block.name.replace("decoder", _TRANSFORMER), stored)
            if block.activation:
                _fold_norm(block, f"{_TRANSFORMER}.norm", stored)
        elif isinstance(block, ConvConfig):
            _convert_conv(block, following, stored)
        elif isinstance(block, ResidualConfig) and block.branch[0].activation:
            _convert_unit(block, stored)
        elif isinstance(block, ResidualConfig):
            _convert_convnext(block, stored)


def _convert_codebooks(quantizer: SplitQuantizerConfig, stored: StoredTensors) -> None:
    """The decoder's, and its output projections, which replace the encoder's."""
    shapes = dict(quantizer.tensor_shapes())
    for group, kind in enumerate(("first", "rest")):
        source = f"decoder.quantizer.rvq_{kind}"
        stored.pop(f"{source}.input_proj.weight", None)
        name = f"quantizer.output_proj.{group}.weight"
        stored[name] = stored.take(f"{source}.output_proj.weight", (*shapes[name], 1))[..., 0]
        for index, codebook in enumerate(quantizer.groups[group]):
            name = quantizer.decoder_codebook_name(codebook)
            book = f"{source}.vq.layers.{index}._codebook"
            names = (f"{book}.embedding_sum", f"{book}.cluster_usage")
            stored[name] = stored.take_codebook(*names, shapes[name])


def _convert_conv(conv: ConvConfig, following: Block, stored: StoredTensors) -> None:
    source = conv.name if conv.name.endswith("pre_conv") else conv.name.replace("_", ".")
    if conv.activation:
        parent, _, index = source.rpartition(".")
        _convert_snake(conv, f"{parent}.{int(index) - 1}", stored)
    if isinstance(following, Unpatch):
        mimi.convert_transposed(conv, following.size, source, stored)
    else:
        mimi.convert_conv(conv, source, stored)


def _convert_unit(unit: ResidualConfig, stored: StoredTensors) -> None:
    source = unit.name.replace("_", ".")
    for index, conv in enumerate(unit.branch, 1):
        _convert_snake(conv, f"{source}.act{index}", stored)
        mimi.convert_conv(conv, f"{source}.conv{index}", stored)


def _convert_snake(conv: ConvConfig, source: str, stored: StoredTensors) -> None:
    """Stored as logarithms. In float64, `exp` rounds to the same float32 on every CPU."""
    logs = (stored.take(f"{source}.{name}", (conv.in_width,)) for name in ("alpha", "beta"))
    with np.errstate(over="ignore"):  # infinities are refused later, by name
        stored.put_snake(conv, *(np.exp(log, dtype=np.float64).astype(np.float32) for log in logs))


def _convert_convnext(block: ResidualConfig, stored: StoredTensors) -> None:
    source = block.name.replace("_", ".")
    depthwise, up, down = block.branch
    mimi.convert_conv(depthwise, f"{source}.dwconv", stored)
    _convert_linear(up, f"{source}.pwconv1", stored)
    _fold_norm(up, f"{source}.norm", stored)
    _convert_linear(down, f"{source}.pwconv2", stored)
    scales = stored.take(f"{source}.gamma", (down.out_width,))
    stored[f"{down.name}.weight"] = stored[f"{down.name}.weight"] * scales[:, None, None]
    stored[f"{down.name}.bias"] = stored[f"{down.name}.bias"] * scales


def _convert_linear(conv: ConvConfig, source: str, stored: StoredTensors) -> None:
    weight = stored.take(f"{source}.weight", (conv.out_width, conv.in_width))
    stored[f"{conv.name}.weight"] = weight[..., None]
    stored[f"{conv.name}.bias"] = stored.take(f"{source}.bias", (conv.out_width,))


def _fold_norm(conv: ConvConfig, source: str, stored: StoredTensors) -> None:
    """Move the gain and any bias of the norm before `conv` into its own."""
    weight: Floats = stored[f"{conv.name}.weight"]
    if conv.activation == "layer_norm":
        shift = stored.take(f"{source}.bias", (conv.in_width,)).astype(np.float64)
        stored[f"{conv.name}.bias"] = stored[f"{conv.name}.bias"] + weight[..., 0] @ shift
    gain = stored.take(f"{source}.weight", (conv.in_width,))
    stored[f"{conv.name}.weight"] = weight * gain[:, None]
