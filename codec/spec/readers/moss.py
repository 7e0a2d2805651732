"""MOSS-Audio-Tokenizer, the family of `nano`: transformer stages on interleaved samples."""

from ...arrays import CODEBOOK_SIZE, MAX_RATE
from ...errors import ModelError
from ..blocks import Block, Patch, Shape, StageConfig, Unpatch
from ..description import Json, ModelConfig, TowerConfig
from ..quantizers import CosineQuantizerConfig
from .settings import MAX_COUNT, MAX_ROPE_BASE, checked_stage, expect, refuse_unknown, size
from .tensors import StoredTensors

MODEL_TYPE = "moss-audio-tokenizer"

_MAX_CODEBOOKS = 16
_MAX_CHANNELS = 8
_STAGE_FIXED = {
    "causal": True,
    "gating": "none",
    "norm": "layer_norm",
    "positional_embedding": "rope",
}
_STAGE_OTHER = {
    *("module_type", "context_duration", "d_model", "dim_feedforward", "input_dimension"),
    *("output_dimension", "num_heads", "num_layers", "max_period", "layer_scale", "conv_layout"),
}


def describe(raw: Json) -> ModelConfig:
    channels = size(raw, "number_channels", _MAX_CHANNELS)
    if channels > 1:
        expect(raw, "enable_channel_interleave", True)
    steps = size(raw, "downsample_rate") * channels
    return describe_module_lists(raw, steps, in_width=1, out_width=1)


def convert(config: ModelConfig, stored: StoredTensors) -> None:
    """The quantizer's projections are stored as weight-normalised convolutions."""
    assert isinstance(config.quantizer, CosineQuantizerConfig)
    for name, (rows, columns) in config.quantizer.projections():
        stored[f"{name}.weight"] = stored.take_normalised(name, (rows, columns, 1))[..., 0]


def describe_module_lists(raw: Json, steps: int, in_width: int, out_width: int) -> ModelConfig:
    """A frame enters the encoder as [steps, in_width], and comes out as [steps, out_width]."""
    sample_rate = size(raw, "sample_rate", MAX_RATE)
    frame_samples = size(raw, "downsample_rate")
    frame_rate = sample_rate / frame_samples
    quantizer = _quantizer(raw)
    return ModelConfig(
        sample_rate=sample_rate,
        channels=size(raw, "number_channels"),
        frame_samples=frame_samples,
        steps_per_frame=steps,
        encoder=_tower(raw, "encoder", frame_rate, (steps, in_width), (1, quantizer.in_width)),
        quantizer=quantizer,
        decoder=_tower(raw, "decoder", frame_rate, (1, quantizer.out_width), (steps, out_width)),
    )


def _quantizer(raw: Json) -> CosineQuantizerConfig:
    expect(raw, "quantizer_type", "rlfq")
    section = raw["quantizer_kwargs"]
    expect(section, "codebook_size", CODEBOOK_SIZE)
    return CosineQuantizerConfig(
        in_width=size(section, "input_dim"),
        out_width=size(section, "output_dim"),
        residual_width=size(section, "rvq_dim"),
        codebooks=size(section, "num_quantizers", _MAX_CODEBOOKS),
        code_width=size(section, "codebook_dim"),
    )


def _tower(raw: Json, side: str, frame_rate: float, first: Shape, last: Shape) -> TowerConfig:
    """Follow one frame's [tokens, width] through the module list, from `first` to `last`."""
    modules = raw[f"{side}_kwargs"]
    if len(modules) > MAX_COUNT:
        raise ModelError(f"the {side} may have {MAX_COUNT} modules at most")
    tokens, width = first
    blocks: list[Block] = []
    for index, module in enumerate(modules):
        name = f"{side}.{index}"
        expect(module, "module_type", "PatchedPretransform", "Transformer")
        if module["module_type"] == "Transformer":
            stage = _stage(module, name, tokens, frame_rate)
            if stage.in_width != width:
                raise ModelError(f"{name} has input_dimension {stage.in_width}, but gets {width}")
            blocks.append(stage)
        else:
            patch = size(module, "patch_size")
            follows_a_patch = bool(blocks) and not isinstance(blocks[-1], StageConfig)
            if follows_a_patch or (tokens if side == "encoder" else width) % patch:
                raise ModelError(f"{name}: patch_size {patch} does not fit there")
            blocks.append(Patch(patch, width) if side == "encoder" else Unpatch(patch, width))
            tokens = tokens // patch if side == "encoder" else tokens * patch
        width = blocks[-1].out_width
    tower = TowerConfig(side, first[1], tuple(blocks))
    if not tower.stages or (tokens, width) != last:
        raise ModelError(f"the {side} turns a frame into {[tokens, width]}, not {list(last)}")
    return tower


def _stage(raw: Json, name: str, tokens: int, frame_rate: float) -> StageConfig:
    refuse_unknown(raw, _STAGE_OTHER | set(_STAGE_FIXED))
    for key, value in _STAGE_FIXED.items():
        expect(raw, key, value)
    stage = StageConfig(
        name=name,
        in_width=size(raw, "input_dimension"),
        out_width=size(raw, "output_dimension"),
        width=size(raw, "d_model"),
        ffn_width=size(raw, "dim_feedforward"),
        heads=size(raw, "num_heads", MAX_COUNT),
        layers=size(raw, "num_layers", MAX_COUNT),
        tokens_per_frame=tokens,
        window_tokens=round(raw["context_duration"] * frame_rate * tokens),
        rope_base=float(size(raw, "max_period", MAX_ROPE_BASE)),
    )
    return checked_stage(stage)
