"""SNAC: centred convolutions with Snake, around codebooks that run at several rates."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ...arrays import MAX_CODE_BITS, MAX_CODEBOOKS, MAX_RATE
from ...errors import ModelError
from ..blocks import Block, ConvConfig, Limiter, Patch, ResidualConfig, Timing, Unpatch
from ..description import Json, ModelConfig, TowerConfig
from ..quantizers import CosineQuantizerConfig
from .settings import MAX_SIZE, expect, refuse_unknown, size, strides
from .tensors import StoredTensors, transposed_shape

OWN_SETTING = "vq_strides"
"""Its config names no `model_type`, and is known by this."""

_TAPS = 7
_DILATIONS = (1, 3, 9)
_SETTINGS = {
    *("sampling_rate", "encoder_dim", "encoder_rates", "latent_dim", "decoder_dim"),
    *("decoder_rates", "attn_window_size", "codebook_size", "codebook_dim", "vq_strides"),
    *("noise", "depthwise"),
}


@dataclass
class _Clock:
    """Follows a frame through a tower: how many tokens it has, and how late they have become."""

    tokens: int
    late_tokens: int

    @property
    def timing(self) -> Timing:
        return Timing(self.tokens, self.late_tokens)

    def centred(self, conv: ConvConfig) -> ConvConfig:
        """Half of what would be its history lies ahead."""
        conv = replace(conv, timing=self.timing)
        self.tokens //= conv.stride
        self.late_tokens = (self.late_tokens + conv.history_tokens // 2) // conv.stride
        return conv

    def transposed(self, conv: ConvConfig, stride: int) -> ConvConfig:
        """Its padding cuts half a stride from the start of its output."""
        conv = replace(conv, timing=self.timing)
        self.tokens *= stride
        self.late_tokens = self.late_tokens * stride + stride // 2
        return conv


def describe(raw: Json) -> ModelConfig:
    refuse_unknown(raw, _SETTINGS)
    if raw["attn_window_size"] is not None:
        raise ModelError(
            "attn_window_size: the local attention of SNAC's 32 and 44 kHz models is not "
            "implemented (only snac_24khz)"
        )
    expect(raw, "depthwise", True)
    expect(raw, "noise", True, False)
    expect(raw, "codebook_size", *(1 << bits for bits in range(10, MAX_CODE_BITS + 1)))
    spans = strides(raw, "vq_strides")
    tokens = spans[0]
    level_codes = tuple(tokens // span for span in spans)
    if any(tokens % span for span in spans) or sum(level_codes) > MAX_CODEBOOKS:
        raise ModelError(f"vq_strides must divide the first, for {MAX_CODEBOOKS} codes at most")
    rates = strides(raw, "encoder_rates", tokens)
    expect(raw, "decoder_rates", rates[::-1])
    if any(rate % 2 for rate in rates):
        raise ModelError("encoder_rates: odd ones are not implemented")
    width = size(raw, "encoder_dim", MAX_SIZE // tokens >> len(rates)) << len(rates)
    expect({"latent_dim": None, **raw}, "latent_dim", None, width)

    clock = _Clock(tokens, 0)
    decoder = (Unpatch(tokens, tokens * width), *_decoder(raw, rates[::-1], width, clock))
    frame_samples = tokens * math.prod(rates)
    # The encoder mirrors the decoder, so it looks as far ahead. See `ModelConfig.lead_samples`.
    encoder = _encoder(raw, rates, _Clock(frame_samples, -clock.late_tokens % frame_samples))
    return ModelConfig(
        sample_rate=size(raw, "sampling_rate", MAX_RATE),
        channels=1,
        frame_samples=frame_samples,
        steps_per_frame=frame_samples,
        encoder=TowerConfig("encoder", 1, (*encoder, Patch(tokens, width))),
        quantizer=CosineQuantizerConfig(
            in_width=tokens * width,
            out_width=tokens * width,
            residual_width=tokens * width,
            codebooks=sum(level_codes),
            code_width=size(raw, "codebook_dim"),
            codebook_size=size(raw, "codebook_size"),
            projects=False,
        ),
        decoder=TowerConfig("decoder", tokens * width, decoder),
        lookahead_samples=clock.late_tokens,
        level_codes=level_codes,
    )


def _encoder(raw: Json, rates: list[int], clock: _Clock) -> Iterator[Block]:
    """Blocks are named by their numbers at each depth of the checkpoint."""
    width = size(raw, "encoder_dim")
    yield clock.centred(ConvConfig("encoder.0", 1, width, _TAPS))
    for level, rate in enumerate(rates, 1):
        yield from _units(f"encoder.{level}", 0, width, clock)
        name = f"encoder.{level}_4"
        yield clock.centred(ConvConfig(name, width, 2 * width, 2 * rate, rate, activation="snake"))
        width *= 2
    yield clock.centred(ConvConfig(f"encoder.{len(rates) + 1}", width, width, _TAPS, groups=width))


def _decoder(raw: Json, rates: list[int], latent: int, clock: _Clock) -> Iterator[Block]:
    width = size(raw, "decoder_dim")
    if width % (1 << len(rates)):
        raise ModelError(f"decoder_dim must halve {len(rates)} times")
    yield clock.centred(ConvConfig("decoder.0", latent, latent, _TAPS, groups=latent))
    yield ConvConfig("decoder.1", latent, width, 1)
    for level, rate in enumerate(rates, 2):
        conv = ConvConfig(f"decoder.{level}_1", width, width // 2 * rate, 2, activation="snake")
        yield clock.transposed(conv, rate)
        width //= 2
        yield Unpatch(rate, width * rate)
        if raw["noise"]:
            loudness = ConvConfig(f"decoder.{level}_2.linear", width, width, 1, bias=False)
            yield ResidualConfig(f"decoder.{level}_2", (loudness,), clock.timing)
        yield from _units(f"decoder.{level}", 2 + raw["noise"], width, clock)
    last = ConvConfig(f"decoder.{len(rates) + 3}", width, 1, _TAPS, activation="snake")
    yield clock.centred(last)
    yield Limiter(soft=True)


def _units(prefix: str, first: int, width: int, clock: _Clock) -> Iterator[Block]:
    for index, dilation in enumerate(_DILATIONS, first):
        name = f"{prefix}_{index}"
        outer = ConvConfig(f"{name}.3", width, width, 1, activation="snake")
        inner = replace(outer, name=f"{name}.1", taps=_TAPS, groups=width, dilation=dilation)
        yield ResidualConfig(name, (clock.centred(inner), outer))


def convert(config: ModelConfig, stored: StoredTensors) -> None:
    for tower in (config.encoder, config.decoder):
        for block, following in pairwise(tower.blocks):
            if isinstance(block, ConvConfig):
                _convert_conv(
                    block, following.size if isinstance(following, Unpatch) else 0, stored
                )
            elif isinstance(block, ResidualConfig):
                for conv in block.branch:
                    _convert_conv(conv, 0, stored)
    _convert_quantizer(config, stored)


def _stored_name(name: str) -> str:
    """`decoder.2_3.1` -> `decoder.model.2.block.3.block.1`"""
    side, *parts = name.replace("_", ".").split(".")
    path = "".join(f".block.{part}" if part.isdecimal() else f".{part}" for part in parts)
    return side + (path.replace("block", "model", 1) if side == "decoder" else path)


def _convert_conv(conv: ConvConfig, upsampling: int, stored: StoredTensors) -> None:
    source = _stored_name(conv.name)
    if conv.activation:
        parent, _, index = source.rpartition(".")
        alpha = stored.take(f"{parent}.{int(index) - 1}.alpha", (1, conv.in_width, 1)).ravel()
        stored.put_snake(conv, alpha, alpha)
    if upsampling:
        weight = stored.take_normalised(source, transposed_shape(conv, upsampling))
        stored.put_transposed(conv, weight, stored.take(f"{source}.bias", weight.shape[1:2]))
        return
    name = f"{conv.name}.weight"
    stored[name] = stored.take_normalised(source, dict(conv.tensor_shapes())[name])
    if conv.bias:
        stored[f"{conv.name}.bias"] = stored.take(f"{source}.bias", (conv.out_width,))


def _convert_quantizer(config: ModelConfig, stored: StoredTensors) -> None:
    """Give each of a frame's codes a codebook of its own, over all the frame's tokens.

    Its input projection averages the tokens that the code stands for, and its output projection
    repeats over them. So an ordinary residual quantizer does the work of one at several rates.
    """
    quantizer = config.quantizer
    patch = config.encoder.blocks[-1]
    assert isinstance(patch, Patch)
    code_width = quantizer.code_width
    books = []
    for level, count in enumerate(config.level_codes):
        source = f"quantizer.quantizers.{level}"
        inward = stored.take_normalised(f"{source}.in_proj", (code_width, patch.in_width, 1))
        outward = stored.take_normalised(f"{source}.out_proj", (patch.in_width, code_width, 1))
        in_bias = stored.take(f"{source}.in_proj.bias", (code_width,))
        out_bias = stored.take(f"{source}.out_proj.bias", (patch.in_width,))
        rows = stored.take(f"{source}.codebook.weight", (quantizer.codebook_size, code_width))
        for span in np.eye(count, dtype=np.float32).repeat(patch.size // count, axis=1):
            book = {
                "in_proj.weight": np.kron(inward[..., 0], span / span.sum()),
                "in_proj.bias": in_bias,
                "out_proj.weight": np.kron(outward[..., 0], span[:, None]),
                "out_proj.bias": np.kron(out_bias, span),
                "codebook.weight": rows,
            }
            books.append(book)
    for index, book in enumerate(books):
        stored.update({f"quantizer.quantizers.{index}.{name}": x for name, x in book.items()})
