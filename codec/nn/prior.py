"""The prior as PyTorch modules: what training optimises, and the float form of `exact`."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..arrays import CODEBOOK_SIZE, Floats
from ..spec.blocks import Shape, StageConfig
from ..spec.prior import REPEAT_GAIN, PriorConfig, backbone_shapes
from .transformer import Context, KeysAndValues, LayerWeights, feed_forward, layer_norm, run_layers

Prediction = tuple[Tensor, Tensor, list[KeysAndValues]]
"""Hidden vectors, EOS logits, and each layer's new keys and values."""


class _Named(nn.Module):
    """Holds parameters under the flat names of the checkpoint."""

    def __init__(self, shapes: Iterable[tuple[str, Shape]], weights: Mapping[str, Floats]) -> None:
        super().__init__()
        for name, shape in shapes:
            self.register_parameter(name, nn.Parameter(torch.tensor(weights[name]).view(shape)))

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, getattr(self, f"{name}_weight"))

    def _norm_weights(self, name: str) -> tuple[Tensor, Tensor]:
        return getattr(self, f"{name}_weight"), getattr(self, f"{name}_bias")

    def _feed_forward_weights(self, name: str) -> tuple[Tensor, Tensor]:
        return getattr(self, f"{name}_1_weight"), getattr(self, f"{name}_2_weight")


class StepTransformer(_Named):
    bos_emb: Tensor
    out_eos_bias: Tensor

    def __init__(self, config: StageConfig, weights: Mapping[str, Floats]) -> None:
        super().__init__(backbone_shapes(config), weights)
        self.config = config

    def forward(self, x: Tensor, context: Context | None = None) -> Prediction:
        """[batch, steps, in_width], NaN for BOS."""
        return self.run(torch.where(x.isnan(), self.bos_emb, x), context)

    def run(self, x: Tensor, context: Context | None = None) -> Prediction:
        layers = [self._layer(index) for index in range(self.config.layers)]
        x, new_kv = run_layers(self._linear(x, "input_linear"), layers, self.config, context)
        hidden = layer_norm(x, *self._norm_weights("out_norm"))
        eos = self._linear(hidden, "out_eos") + self.out_eos_bias
        return hidden, eos[..., 0], new_kv

    def _layer(self, i: int) -> LayerWeights:
        return LayerWeights(
            self._norm_weights(f"norm{i}_1"),
            getattr(self, f"attn{i}_in_proj_weight"),
            getattr(self, f"attn{i}_out_proj_weight"),
            self._norm_weights(f"norm{i}_2"),
            *self._feed_forward_weights(f"linear{i}"),
        )


class PriorNetwork(_Named):
    """The step transformer across frames, then a small network down the codebooks.

    Codes are [batch, frames, codebooks], negative where omitted. A frame with none is BOS.
    """

    vectors: Tensor
    features: Tensor
    depth_code_weight: Tensor
    depth_place_bias: Tensor
    depth_out_weight: Tensor
    depth_out_bias: Tensor

    def __init__(self, config: PriorConfig, weights: Mapping[str, Floats]) -> None:
        super().__init__(config.depth_shapes(), weights)
        self.config = config
        self.backbone = StepTransformer(config.backbone, weights)
        vectors = torch.tensor(weights["vectors"])
        i, j = torch.triu_indices(config.code_width, config.code_width)
        features = torch.cat([vectors, vectors[..., i] * vectors[..., j]], 2).mT.contiguous()
        self.register_buffer("vectors", vectors)
        self.register_buffer("features", features, persistent=False)

    def weights(self) -> dict[str, Floats]:
        state = self.state_dict()
        return {name.removeprefix("backbone."): x.cpu().numpy() for name, x in state.items()}

    def forward(self, codes: Tensor, context: Context | None = None) -> Prediction:
        """What follows from each frame of `codes`."""
        inputs = self._look_up(codes).flatten(2)
        begins = (codes[..., :1] < 0).to(inputs.dtype)
        return self.backbone.run(inputs + begins * self.backbone.bos_emb, context)

    def logits(self, hidden: Tensor, last: Tensor, codes: Tensor) -> Tensor:
        """[codebooks, batch * frames, CODEBOOK_SIZE] for known frames, as `Prior.counts`."""
        said = self._look_up(codes).flatten(0, 1).transpose(0, 1) @ self.depth_code_weight.mT
        sums = self._linear(hidden.flatten(0, 1), "depth_context") + said.cumsum(0) - said
        logits, repeat = self._logits(sums, slice(None))
        last = last.flatten(0, 1).T[..., None]
        return logits.scatter_add_(2, last.clamp(min=0), repeat * (last >= 0))

    def guess(self, hidden: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, width] and [batch, codebooks] -> `Predictor.guess` for each."""
        sums = self._linear(hidden, "depth_context")[None]
        matches = []
        candidates = torch.arange(CODEBOOK_SIZE, device=hidden.device)
        for k in range(self.config.codebooks):
            logits, repeat = self._logits(sums, slice(k, k + 1))
            same = (candidates == last[:, k : k + 1]).to(logits.dtype)
            mean = (logits + repeat * same)[0].softmax(-1) @ self.vectors[k]
            matches.append(mean @ self.vectors[k].T)
            sums = sums + mean @ self.depth_code_weight[k].T
        match = torch.stack(matches, 1)
        return match.argmax(-1), match.amax(-1) / self.config.code_width

    def _look_up(self, codes: Tensor) -> Tensor:
        firsts = torch.arange(self.config.codebooks, device=codes.device) * CODEBOOK_SIZE
        # Not clamp(): Core ML does that in floats, and fp16 cannot count past 2,048.
        kept = (codes >= 0).to(codes.dtype)
        rows = F.embedding(codes * kept + firsts, self.vectors.flatten(0, 1))
        return rows * kept.to(rows.dtype)[..., None]

    def _logits(self, sums: Tensor, books: slice) -> tuple[Tensor, Tensor]:
        """Each code's logit, and what to add for the one that the last frame had."""
        x = sums + self.depth_place_bias[books, None]
        for i in range(self.config.depth_layers):
            normal = layer_norm(x, *self._norm_weights(f"depth_norm{i}"))
            x = x + feed_forward(normal, *self._feed_forward_weights(f"depth_linear{i}"))
        out = x @ self.depth_out_weight[books].mT + self.depth_out_bias[books, None]
        return out[..., :-1] @ self.features[books], REPEAT_GAIN * out[..., -1:]
