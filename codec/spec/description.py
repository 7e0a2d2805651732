"""A model's shape, read from its `config.json`.

Both layouts use the module lists of the published MOSS-Audio-Tokenizer config. A spectral model
adds a `spectral` section. A setting that would change the arithmetic in a way that we do not
implement is refused, never ignored.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from ..arrays import CODEBOOK_SIZE, MAX_CODEBOOKS
from ..errors import ModelError

WAVEFORM_TYPE = "moss-audio-tokenizer"
SPECTRAL_TYPE = "tonewire-spectral"

Shape = tuple[int, ...]
Json = Mapping[str, Any]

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


@dataclass(frozen=True)
class StageConfig:
    name: str
    """The prefix of its tensors, such as `encoder.1`."""
    patch: int
    """Tokens merged (encoder) or split (decoder) just before this stage."""
    in_width: int
    out_width: int
    width: int
    ffn_width: int
    heads: int
    layers: int
    tokens_per_frame: int
    window_tokens: int
    rope_base: float

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    def tensor_shapes(self) -> Iterator[tuple[str, Shape]]:
        width = self.width
        yield f"{self.name}.input_proj.weight", (width, self.in_width)
        for index in range(self.layers):
            layer = f"{self.name}.transformer.layers.{index}"
            for i in (1, 2):
                for vector in (f"norm{i}.weight", f"norm{i}.bias", f"layer_scale_{i}.scale"):
                    yield f"{layer}.{vector}", (width,)
            yield f"{layer}.self_attn.in_proj.weight", (3 * width, width)
            yield f"{layer}.self_attn.out_proj.weight", (width, width)
            yield f"{layer}.ffn.0.weight", (self.ffn_width, width)
            yield f"{layer}.ffn.2.weight", (width, self.ffn_width)
        yield f"{self.name}.output_proj.weight", (self.out_width, width)


@dataclass(frozen=True)
class TowerConfig:
    """The encoder's or the decoder's stages, and the patching that follows the last."""

    stages: tuple[StageConfig, ...]
    final_patch: int


@dataclass(frozen=True)
class QuantizerConfig:
    in_width: int
    out_width: int
    residual_width: int
    codebooks: int
    code_width: int

    @property
    def codebook_size(self) -> int:
        return CODEBOOK_SIZE

    def projections(self) -> Iterator[tuple[str, Shape]]:
        """The name and [out, in] of each affine map."""
        yield "quantizer.input_proj", (self.residual_width, self.in_width)
        yield "quantizer.output_proj", (self.out_width, self.residual_width)
        for k in range(self.codebooks):
            yield f"quantizer.quantizers.{k}.in_proj", (self.code_width, self.residual_width)
            yield f"quantizer.quantizers.{k}.out_proj", (self.residual_width, self.code_width)

    def tensor_shapes(self) -> Iterator[tuple[str, Shape]]:
        for name, shape in self.projections():
            yield f"{name}.weight", shape
            yield f"{name}.bias", shape[:1]
        for k in range(self.codebooks):
            yield f"quantizer.quantizers.{k}.codebook.weight", (CODEBOOK_SIZE, self.code_width)


@dataclass(frozen=True)
class SpectralConfig:
    fft_samples: int
    hop_samples: int
    mel_bands: int
    fine_bins: int
    """How many of the lowest bins the encoder sees at full resolution."""
    pitches: int
    """Candidate pitches, each with a harmonic comb."""
    pitch_width: int
    """Smooth functions of pitch, by which the stages read and choose a pitch."""
    voicing_bands: int
    formant_bands: int
    """Evenly spaced bands, whose contrast with their neighbours shows the formants."""

    @property
    def bins(self) -> int:
        return self.fft_samples // 2 + 1

    @property
    def overlap_samples(self) -> int:
        return self.fft_samples - self.hop_samples

    @property
    def feature_width(self) -> int:
        return 2 * self.mel_bands + self.fine_bins + self.pitch_width + self.formant_bands

    @property
    def head_widths(self) -> tuple[int, int, int]:
        """How the decoder's output for a hop divides: envelope, pitch, voicing."""
        return self.bins, self.pitch_width, self.voicing_bands

    def tensor_shapes(self) -> Iterator[tuple[str, Shape]]:
        yield "head.bias", (self.bins,)
        yield "head.pitch", (self.pitch_width, self.pitches)
        yield "head.combs", (self.pitches, self.bins)
        yield "head.voicing", (self.voicing_bands, self.bins)


@dataclass(frozen=True)
class ModelConfig:
    sample_rate: int
    channels: int
    frame_samples: int
    encoder: TowerConfig
    quantizer: QuantizerConfig
    decoder: TowerConfig
    spectral: SpectralConfig | None
    steps_per_frame: int
    """What the towers take and give: interleaved samples, or hops of the STFT."""
    step_widths: tuple[int, int]
    """The width of a step into the encoder, and out of the decoder."""

    @property
    def delay_samples(self) -> int:
        return self.spectral.overlap_samples if self.spectral else 0

    def tensor_shapes(self) -> dict[str, Shape]:
        parts = (*self.encoder.stages, self.quantizer, *self.decoder.stages, self.spectral)
        return {name: shape for part in parts if part for name, shape in part.tensor_shapes()}


def parse_config(raw: Json) -> ModelConfig:
    """Check a decoded `config.json` and work out every size from it."""
    try:
        return _parse(raw)
    except KeyError as error:
        raise ModelError(f"the setting {error} is missing") from error
    except (TypeError, AttributeError, ValueError, OverflowError) as error:
        raise ModelError(f"a setting has the wrong type ({error})") from error


def _parse(raw: Json) -> ModelConfig:
    _expect(raw, "model_type", WAVEFORM_TYPE, SPECTRAL_TYPE)
    rate, channels = _size(raw, "sample_rate"), _size(raw, "number_channels")
    frame_samples = _size(raw, "downsample_rate")
    spectral = None
    if raw["model_type"] == SPECTRAL_TYPE:
        _expect(raw, "number_channels", 1)
        names = [field.name for field in fields(SpectralConfig)]
        _only(raw["spectral"], set(names))
        spectral = SpectralConfig(*(_size(raw["spectral"], name) for name in names))
        if frame_samples % spectral.hop_samples or spectral.overlap_samples < spectral.hop_samples:
            raise ModelError("hop_samples must divide the frame and be at most half fft_samples")
        steps = frame_samples // spectral.hop_samples
        widths = (spectral.feature_width, sum(spectral.head_widths))
    else:
        if channels > 1:
            _expect(raw, "enable_channel_interleave", True)
        steps, widths = frame_samples * channels, (1, 1)

    quantizer = _parse_quantizer(raw)
    frame_rate = rate / frame_samples
    encoder = _parse_tower(raw, "encoder", frame_rate, (steps, widths[0]), (1, quantizer.in_width))
    decoder = _parse_tower(raw, "decoder", frame_rate, (1, quantizer.out_width), (steps, widths[1]))
    return ModelConfig(
        rate, channels, frame_samples, encoder, quantizer, decoder, spectral, steps, widths
    )


def _parse_quantizer(raw: Json) -> QuantizerConfig:
    _expect(raw, "quantizer_type", "rlfq")
    section = raw["quantizer_kwargs"]
    _expect(section, "codebook_size", CODEBOOK_SIZE)
    if _size(section, "num_quantizers") > MAX_CODEBOOKS:
        raise ModelError(f"num_quantizers above {MAX_CODEBOOKS} is not implemented")
    keys = ("input_dim", "output_dim", "rvq_dim", "num_quantizers", "codebook_dim")
    return QuantizerConfig(*(_size(section, key) for key in keys))


def _parse_tower(raw: Json, side: str, frame_rate: float, first: Shape, last: Shape) -> TowerConfig:
    """Follow one frame's [tokens, width] through the module list, from `first` to `last`."""
    tokens, width = first
    stages, patch = [], 1
    for index, module in enumerate(raw[f"{side}_kwargs"]):
        name = f"{side}.{index}"
        _expect(module, "module_type", "PatchedPretransform", "Transformer")
        if module["module_type"] == "Transformer":
            stage = _parse_stage(module, name, patch, tokens, frame_rate)
            if stage.in_width != width:
                raise ModelError(f"{name} has input_dimension {stage.in_width}, but gets {width}")
            stages.append(stage)
            width, patch = stage.out_width, 1
            continue
        size = _size(module, "patch_size")
        if patch != 1 or (tokens if side == "encoder" else width) % size:
            raise ModelError(f"{name}: patch_size {size} does not fit there")
        patch = size
        if side == "encoder":
            tokens, width = tokens // size, width * size
        else:
            tokens, width = tokens * size, width // size
    if not stages or (tokens, width) != last:
        raise ModelError(f"the {side} turns a frame into {[tokens, width]}, not {list(last)}")
    return TowerConfig(tuple(stages), patch)


def _parse_stage(raw: Json, name: str, patch: int, tokens: int, frame_rate: float) -> StageConfig:
    _only(raw, _STAGE_OTHER | set(_STAGE_FIXED))
    for key, value in _STAGE_FIXED.items():
        _expect(raw, key, value)
    stage = StageConfig(
        name=name,
        patch=patch,
        in_width=_size(raw, "input_dimension"),
        out_width=_size(raw, "output_dimension"),
        width=_size(raw, "d_model"),
        ffn_width=_size(raw, "dim_feedforward"),
        heads=_size(raw, "num_heads"),
        layers=_size(raw, "num_layers"),
        tokens_per_frame=tokens,
        window_tokens=round(raw["context_duration"] * frame_rate * tokens),
        rope_base=float(_size(raw, "max_period")),
    )
    if stage.width % (2 * stage.heads):
        raise ModelError(f"{name}: d_model must give each head an even width")
    if stage.window_tokens < 2:
        raise ModelError(f"{name}: context_duration must span at least two tokens")
    return stage


def _size(raw: Json, key: str) -> int:
    value = raw[key]
    if isinstance(value, bool) or not isinstance(value, int | float) or value < 1 or value % 1:
        raise ModelError(f"{key} must be a positive integer, not {value!r}")
    return int(value)


def _expect(raw: Json, key: str, *implemented: object) -> None:
    if raw[key] not in implemented:
        choices = " or ".join(map(repr, implemented))
        raise ModelError(f"{key} = {raw[key]!r} is not implemented (only {choices})")


def _only(raw: Json, known: set[str]) -> None:
    if unknown := sorted(set(raw) - known):
        raise ModelError(f"the setting {unknown[0]!r} is not implemented")
