"""Kyutai's Mimi, in the layout of transformers: SEANet convolutions around two transformers."""

import math
from collections.abc import Iterator

import numpy as np

from ...arrays import MAX_CODEBOOKS, MAX_RATE, Floats, joined
from ..blocks import Block, ConvConfig, ResidualConfig, StageConfig, Unpatch
from ..description import Json, ModelConfig, TowerConfig
from ..quantizers import SplitQuantizerConfig
from .settings import MAX_COUNT, MAX_ROPE_BASE, MAX_TAPS, checked_stage, expect, size, strides
from .tensors import StoredTensors, transposed_shape

MODEL_TYPE = "mimi"

_TOKENS_PER_FRAME = 2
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
    "norm1.weight": ["input_layernorm.weight"],
    "norm1.bias": ["input_layernorm.bias"],
    "norm2.weight": ["post_attention_layernorm.weight"],
    "norm2.bias": ["post_attention_layernorm.bias"],
    "layer_scale_1.scale": ["self_attn_layer_scale.scale"],
    "layer_scale_2.scale": ["mlp_layer_scale.scale"],
    "self_attn.out_proj.weight": ["self_attn.o_proj.weight"],
    "ffn.0.weight": ["mlp.fc1.weight"],
    "ffn.2.weight": ["mlp.fc2.weight"],
}
_SWIGLU_NAMES = {
    "ffn.0.weight": ["mlp.gate_proj.weight", "mlp.up_proj.weight"],
    "ffn.2.weight": ["mlp.down_proj.weight"],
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

    ratios = strides(raw, "upsampling_ratios", _TOKENS_PER_FRAME)
    frame_samples = math.prod(ratios) * _TOKENS_PER_FRAME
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
        encoder=TowerConfig("encoder", 1, tuple(_encoder(raw, ratios[::-1]))),
        quantizer=SplitQuantizerConfig(
            in_width=width,
            code_width=size(raw, "codebook_dim"),
            codebook_size=size(raw, "codebook_size"),
            group_codebooks=(semantic, codebooks - semantic),
        ),
        decoder=TowerConfig("decoder", width, tuple(_decoder(raw, ratios))),
    )


def _encoder(raw: Json, ratios: list[int]) -> Iterator[Block]:
    """Convolutions keep the numbers that they have in the checkpoint, where ELUs count too."""
    width = size(raw, "num_filters")
    latent_width = size(raw, "hidden_size")
    yield ConvConfig("encoder.0", 1, width, size(raw, "kernel_size", MAX_TAPS))
    for level, stride in enumerate(ratios):
        yield _residual(raw, f"encoder.{3 * level + 1}", width)
        yield ConvConfig(
            f"encoder.{3 * level + 3}", width, 2 * width, 2 * stride, stride, activation="elu"
        )
        width *= 2
    taps = size(raw, "last_kernel_size", MAX_TAPS)
    yield ConvConfig(f"encoder.{3 * len(ratios) + 2}", width, latent_width, taps, activation="elu")
    yield _stage(raw, "encoder.stage")
    yield ConvConfig(
        "encoder.downsample", latent_width, latent_width, 4, 2, bias=False, repeats_first=True
    )


def _decoder(raw: Json, ratios: list[int]) -> Iterator[Block]:
    width = size(raw, "num_filters") << len(ratios)
    latent_width = size(raw, "hidden_size")
    yield ConvConfig(
        "decoder.upsample", latent_width, 2 * latent_width, 2, groups=latent_width, bias=False
    )
    yield Unpatch(2, 2 * latent_width)
    yield _stage(raw, "decoder.stage")
    yield ConvConfig("decoder.0", latent_width, width, size(raw, "kernel_size", MAX_TAPS))
    for level, stride in enumerate(ratios):
        yield ConvConfig(
            f"decoder.{3 * level + 2}", width, width // 2 * stride, 2, activation="elu"
        )
        width //= 2
        yield Unpatch(stride, width * stride)
        yield _residual(raw, f"decoder.{3 * level + 3}", width)
    taps = size(raw, "last_kernel_size", MAX_TAPS)
    yield ConvConfig(f"decoder.{3 * len(ratios) + 2}", width, 1, taps, activation="elu")


def _residual(raw: Json, name: str, width: int) -> ResidualConfig:
    inner_width = width // size(raw, "compress", size(raw, "num_filters"))
    taps = size(raw, "residual_kernel_size", MAX_TAPS)
    inner = ConvConfig(f"{name}.inner", width, inner_width, taps, activation="elu")
    outer = ConvConfig(f"{name}.outer", inner_width, width, 1, activation="elu")
    return ResidualConfig(name, (inner, outer))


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
    convert_tower(config.encoder, stored)
    convert_tower(config.decoder, stored)
    assert isinstance(config.quantizer, SplitQuantizerConfig)
    convert_quantizer(config.quantizer, stored)


def convert_tower(tower: TowerConfig, stored: StoredTensors) -> None:
    for block, following in zip(tower.blocks, (*tower.blocks[1:], None), strict=True):
        if isinstance(block, StageConfig):
            convert_stage(block, f"{tower.name}_transformer", stored)
        elif isinstance(block, ResidualConfig):
            for conv, index in zip(block.branch, (1, 3), strict=True):
                convert_conv(conv, f"{_stored_name(block.name)}.block.{index}", stored)
        elif isinstance(block, ConvConfig) and isinstance(following, Unpatch):
            convert_transposed(block, following.size, _stored_name(block.name), stored)
        elif isinstance(block, ConvConfig):
            convert_conv(block, _stored_name(block.name), stored)


def _stored_name(name: str) -> str:
    side, _, part = name.partition(".")
    return f"{side}.layers.{part}" if part.isdecimal() else part


def convert_conv(conv: ConvConfig, source: str, stored: StoredTensors) -> None:
    shapes = dict(conv.tensor_shapes())
    for part in ("weight", "bias")[: 1 + conv.bias]:
        name = f"{conv.name}.{part}"
        stored[name] = stored.take(f"{source}.conv.{part}", shapes[name])


def convert_transposed(conv: ConvConfig, stride: int, source: str, stored: StoredTensors) -> None:
    weight = stored.take(f"{source}.conv.weight", transposed_shape(conv, stride))
    bias = stored.take(f"{source}.conv.bias", (conv.out_width // stride,)) if conv.bias else None
    stored.put_transposed(conv, weight, bias)


def convert_stage(stage: StageConfig, source: str, stored: StoredTensors) -> None:
    shapes = dict(stage.tensor_shapes())
    for index in range(stage.layers):
        ours = f"{stage.name}.transformer.layers.{index}"
        theirs = f"{source}.layers.{index}"
        for name, parts in (_LAYER_NAMES | (_SWIGLU_NAMES if stage.swiglu else {})).items():
            if shape := shapes.get(f"{ours}.{name}"):
                part_shape = (shape[0] // len(parts), *shape[1:])
                found = [stored.take(f"{theirs}.{part}", part_shape) for part in parts]
                stored[f"{ours}.{name}"] = joined(found)
        shape = (stage.attention_width, stage.width)
        q, k, v = (stored.take(f"{theirs}.self_attn.{x}_proj.weight", shape) for x in "qkv")
        found = [_with_adjacent_pairs(q, stage.heads), _with_adjacent_pairs(k, stage.heads), v]
        stored[f"{ours}.self_attn.in_proj.weight"] = np.concatenate(found)


def _with_adjacent_pairs(weight: Floats, heads: int) -> Floats:
    """transformers' RoPE pairs value `i` with the one half a head later, and ours with the next."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def convert_quantizer(quantizer: SplitQuantizerConfig, stored: StoredTensors) -> None:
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
            names = (f"{book}.embed_sum", f"{book}.cluster_usage")
            stored[name] = stored.take_codebook(*names, shapes[name])
