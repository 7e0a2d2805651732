"""Kyutai's Mimi, in the layout of transformers: SEANet convolutions around two transformers."""

import math
from collections.abc import Iterator

import numpy as np

from ...arrays import MAX_CODEBOOKS, MAX_RATE, Floats
from ...errors import ModelError
from ..blocks import Block, ConvConfig, ResidualConfig, StageConfig, Unpatch
from ..description import Json, ModelConfig, TowerConfig
from ..quantizers import SplitQuantizerConfig
from .settings import MAX_COUNT, MAX_ROPE_BASE, MAX_SIZE, checked_stage, expect, size
from .tensors import StoredTensors

MODEL_TYPE = "mimi"

_TOKENS_PER_FRAME = 2
_MAX_TAPS = 64
_MAX_STRIDES = 8
_FIXED = {
    "audio_channels": 1,
    "attention_bias": False,
    "hidden_act": "gelu",
    "norm_eps": 1e-5,
    "normalize": False,
    "num_residual_layers": 1,
    "pad_mode": "constant",
    "trim_right_ratio": 1.0,
    "use_causal_conv": True,
    "use_conv_shortcut": False,
}
_OMITTED_DEFAULTS = _FIXED | {"num_quantizers": 32, "rope_theta": 10_000}
_LAYER_NAMES = {
    "norm1.weight": "input_layernorm.weight",
    "norm1.bias": "input_layernorm.bias",
    "norm2.weight": "post_attention_layernorm.weight",
    "norm2.bias": "post_attention_layernorm.bias",
    "layer_scale_1.scale": "self_attn_layer_scale.scale",
    "layer_scale_2.scale": "mlp_layer_scale.scale",
    "self_attn.out_proj.weight": "self_attn.o_proj.weight",
    "ffn.0.weight": "mlp.fc1.weight",
    "ffn.2.weight": "mlp.fc2.weight",
}


def describe(raw: Json) -> ModelConfig:
    # Newer releases of transformers keep RoPE's settings in a section of their own.
    raw = {**_OMITTED_DEFAULTS, "rope_type": "default", **raw, **raw.get("rope_parameters", {})}
    for key, value in _FIXED.items():
        expect(raw, key, value)
    width = size(raw, "hidden_size")
    heads = size(raw, "num_attention_heads", MAX_COUNT)
    expect(raw, "rope_type", "default")
    expect(raw, "num_key_value_heads", heads)
    expect(raw, "head_dim", width // heads)
    expect(raw, "upsample_groups", width)
    expect(raw, "vector_quantization_hidden_dimension", size(raw, "codebook_dim"))
    expect(raw, "codebook_size", 2048, 1024)

    strides = [size({"a ratio": ratio}, "a ratio", _MAX_TAPS) for ratio in raw["upsampling_ratios"]]
    frame_samples = math.prod(strides) * _TOKENS_PER_FRAME
    if not 1 <= len(strides) <= _MAX_STRIDES or frame_samples > MAX_SIZE:
        raise ModelError(
            f"upsampling_ratios: 1 to {_MAX_STRIDES}, for {MAX_SIZE:,} samples at most"
        )
    sample_rate = size(raw, "sampling_rate", MAX_RATE)
    for key in ("frame_rate", "_frame_rate"):
        if raw.get(key) is not None:
            expect(raw, key, sample_rate / frame_samples)

    codebooks = size(raw, "num_quantizers", MAX_CODEBOOKS)
    semantic = size(raw, "num_semantic_quantizers", codebooks - 1)
    return ModelConfig(
        sample_rate=sample_rate,
        channels=1,
        frame_samples=frame_samples,
        steps_per_frame=frame_samples,
        encoder=TowerConfig("encoder", 1, tuple(_encoder(raw, strides[::-1]))),
        quantizer=SplitQuantizerConfig(
            in_width=width,
            code_width=size(raw, "codebook_dim"),
            codebook_size=size(raw, "codebook_size"),
            group_codebooks=(semantic, codebooks - semantic),
        ),
        decoder=TowerConfig("decoder", width, tuple(_decoder(raw, strides))),
    )


def _encoder(raw: Json, strides: list[int]) -> Iterator[Block]:
    """Convolutions keep the numbers that they have in the checkpoint, where ELUs count too."""
    width = size(raw, "num_filters")
    latent_width = size(raw, "hidden_size")
    yield ConvConfig("encoder.0", 1, width, size(raw, "kernel_size", _MAX_TAPS))
    for level, stride in enumerate(strides):
        yield _residual(raw, f"encoder.{3 * level + 1}", width)
        yield ConvConfig(f"encoder.{3 * level + 3}", width, 2 * width, 2 * stride, stride, elu=True)
        width *= 2
    taps = size(raw, "last_kernel_size", _MAX_TAPS)
    yield ConvConfig(f"encoder.{3 * len(strides) + 2}", width, latent_width, taps, elu=True)
    yield _stage(raw, "encoder.stage")
    yield ConvConfig(
        "encoder.downsample", latent_width, latent_width, 4, 2, bias=False, repeats_first=True
    )


def _decoder(raw: Json, strides: list[int]) -> Iterator[Block]:
    width = size(raw, "num_filters") << len(strides)
    latent_width = size(raw, "hidden_size")
    yield ConvConfig(
        "decoder.upsample", latent_width, 2 * latent_width, 2, groups=latent_width, bias=False
    )
    yield Unpatch(2, 2 * latent_width)
    yield _stage(raw, "decoder.stage")
    yield ConvConfig("decoder.0", latent_width, width, size(raw, "kernel_size", _MAX_TAPS))
    for level, stride in enumerate(strides):
        yield ConvConfig(f"decoder.{3 * level + 2}", width, width // 2 * stride, 2, elu=True)
        width //= 2
        yield Unpatch(stride, width * stride)
        yield _residual(raw, f"decoder.{3 * level + 3}", width)
    taps = size(raw, "last_kernel_size", _MAX_TAPS)
    yield ConvConfig(f"decoder.{3 * len(strides) + 2}", width, 1, taps, elu=True)


def _residual(raw: Json, name: str, width: int) -> ResidualConfig:
    inner_width = width // size(raw, "compress", size(raw, "num_filters"))
    taps = size(raw, "residual_kernel_size", _MAX_TAPS)
    return ResidualConfig(
        name,
        ConvConfig(f"{name}.inner", width, inner_width, taps, elu=True),
        ConvConfig(f"{name}.outer", inner_width, width, 1, elu=True),
    )


def _stage(raw: Json, name: str) -> StageConfig:
    width = size(raw, "hidden_size")
    stage = StageConfig(
        name=name,
        in_width=width,
        out_width=width,
        width=width,
        ffn_width=size(raw, "intermediate_size"),
        heads=size(raw, "num_attention_heads"),
        layers=size(raw, "num_hidden_layers", MAX_COUNT),
        tokens_per_frame=_TOKENS_PER_FRAME,
        window_tokens=size(raw, "sliding_window"),
        rope_base=float(size(raw, "rope_theta", MAX_ROPE_BASE)),
        projects=False,
    )
    return checked_stage(stage)


def convert(config: ModelConfig, stored: StoredTensors) -> None:
    for tower in (config.encoder, config.decoder):
        for block, following in zip(tower.blocks, (*tower.blocks[1:], None), strict=True):
            if isinstance(block, StageConfig):
                _convert_stage(block, f"{tower.name}_transformer", stored)
            elif isinstance(block, ResidualConfig):
                _convert_conv(block.inner, f"{_stored_name(block.name)}.block.1", stored)
                _convert_conv(block.outer, f"{_stored_name(block.name)}.block.3", stored)
            elif isinstance(block, ConvConfig) and isinstance(following, Unpatch):
                _convert_transposed(block, following.size, stored)
            elif isinstance(block, ConvConfig):
                _convert_conv(block, _stored_name(block.name), stored)
    assert isinstance(config.quantizer, SplitQuantizerConfig)
    _convert_quantizer(config.quantizer, stored)


def _stored_name(name: str) -> str:
    side, _, part = name.partition(".")
    return f"{side}.layers.{part}" if part.isdecimal() else part


def _convert_conv(conv: ConvConfig, source: str, stored: StoredTensors) -> None:
    for name, shape in conv.tensor_shapes():
        stored[name] = stored.take(f"{source}.conv{name.removeprefix(conv.name)}", shape)


def _convert_transposed(conv: ConvConfig, stride: int, stored: StoredTensors) -> None:
    """Output `j` of input `t` takes tap `j` of it, and tap `stride + j` of the input before."""
    source = f"{_stored_name(conv.name)}.conv"
    channels = conv.out_width // stride
    weight = stored.take(f"{source}.weight", (conv.in_width, channels // conv.groups, 2 * stride))
    # [group, input, channel, which input, j] -> [group, channel, j, input, older input first]
    weight = weight.reshape(conv.groups, -1, channels // conv.groups, 2, stride)
    weight = weight[:, :, :, ::-1].transpose(0, 2, 4, 1, 3)
    stored[f"{conv.name}.weight"] = weight.reshape(conv.out_width, -1, 2)
    if conv.bias:
        stored[f"{conv.name}.bias"] = stored.take(f"{source}.bias", (channels,)).repeat(stride)


def _convert_stage(stage: StageConfig, source: str, stored: StoredTensors) -> None:
    shapes = dict(stage.tensor_shapes())
    for index in range(stage.layers):
        ours = f"{stage.name}.transformer.layers.{index}"
        theirs = f"{source}.layers.{index}"
        for name, stored_name in _LAYER_NAMES.items():
            shape = shapes[f"{ours}.{name}"]
            stored[f"{ours}.{name}"] = stored.take(f"{theirs}.{stored_name}", shape)
        q, k, v = (
            stored.take(f"{theirs}.self_attn.{part}_proj.weight", (stage.width, stage.width))
            for part in "qkv"
        )
        parts = [_with_adjacent_pairs(q, stage.heads), _with_adjacent_pairs(k, stage.heads), v]
        stored[f"{ours}.self_attn.in_proj.weight"] = np.concatenate(parts)


def _with_adjacent_pairs(weight: Floats, heads: int) -> Floats:
    """transformers' RoPE pairs value `i` with the one half a head later, and ours with the next."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def _convert_quantizer(quantizer: SplitQuantizerConfig, stored: StoredTensors) -> None:
    shapes = dict(quantizer.tensor_shapes())
    for group, kind in enumerate(("semantic", "acoustic")):
        source = f"quantizer.{kind}_residual_vector_quantizer"
        for end in ("input_proj", "output_proj"):
            name = f"quantizer.{end}.{group}.weight"
            stored[name] = stored.take(f"{source}.{end}.weight", (*shapes[name], 1))[..., 0]
        for index, codebook in enumerate(quantizer.groups[group]):
            name = quantizer.codebook_name(codebook)
            book = f"{source}.layers.{index}.codebook"
            stored.pop(f"{book}.initialized", None)
            sums = stored.take(f"{book}.embed_sum", shapes[name])
            usage = stored.take(f"{book}.cluster_usage", shapes[name][:1])
            stored[name] = sums / np.maximum(usage, np.float32(1e-5))[:, None]
