"""Builds one step of the encoder or the decoder as an ONNX graph, straight from a checkpoint.

The arithmetic is that of `nn`, with everything constant folded. `signature` lists a
graph's inputs and outputs: it reads the rings, and returns the chunk's own keys and values for the
host to store.
"""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from ...spec.blocks import (
    NORM_EPSILON,
    ConvConfig,
    Limiter,
    Patch,
    ResidualConfig,
    StageConfig,
    Unpatch,
)
from ...spec.checkpoint import Checkpoint
from ...spec.description import TowerConfig
from ...spec.folding import (
    Lookup,
    Scaled,
    Search,
    fold_layer,
    fold_lookup,
    fold_search,
    half_squares,
    stack_codebooks,
)
from ...spec.kv_cache import port_name, ring_slots
from ...spec.quantizers import SplitQuantizerConfig
from ..signature import INSIDE
from .builder import RUNTIME_OPS
from .convolutions import ConvolutionGraph

_INT8_BLOCK = 128


class _Graph(ConvolutionGraph):
    """Adds a model's blocks to a graph. Activations are [streams, tokens, width]."""

    def __init__(self, checkpoint: Checkpoint, name: str, int8: bool) -> None:
        super().__init__(checkpoint, name)
        self._int8 = int8

    def layer_linear(self, x: str, matrix: Scaled) -> str:
        """With `int8`, weights and activations are rounded in blocks along each row.

        Each token has scales of its own, so its result depends on neither chunk nor batch.
        """
        weight = matrix.weight * matrix.scales[:, None]
        rows, columns = weight.shape
        if not self._int8 or columns % _INT8_BLOCK:
            return self.linear(x, weight)
        blocks = weight.reshape(rows, -1, _INT8_BLOCK)
        scales = np.abs(blocks).max(axis=2, keepdims=True).clip(1e-30) / 127
        rounded = (np.rint(blocks / scales) + 128).astype(np.uint8)
        sizes = {"K": columns, "N": rows, "bits": 8, "block_size": _INT8_BLOCK}
        return self.op(
            "MatMulNBits",
            x,
            rounded,
            scales[..., 0],
            domain=RUNTIME_OPS,
            accuracy_level=4,
            **sizes,
        )

    def tower(self, x: str, tower: TowerConfig) -> str:
        if self.config.lookahead_frames:
            self.input(INSIDE, ["earlier_and_frames"])
        for block in tower.blocks:
            match block:
                case Patch(size, in_width):
                    x = self._regroup(x, [size, in_width], block.out_width)
                case Unpatch(size):
                    x = self._regroup(x, [block.out_width, size], block.out_width)
                case StageConfig():
                    x = self._stage(x, block)
                case ConvConfig():
                    x = self.conv(x, block)
                case ResidualConfig():
                    x = self.residual(x, block)
                case Limiter(soft):
                    x = self.op("Tanh", x) if soft else self.op("Clip", x, -1.0, 1.0)
        return x

    def _regroup(self, x: str, split: list[int], width: int) -> str:
        """Patch or unpatch: view as `split`, swap its last two axes, and flatten to `width`."""
        if 1 not in split:
            x = self.op("Transpose", self.op("Reshape", x, [0, -1, *split]), perm=[0, 1, 3, 2])
        return self.op("Reshape", x, [0, -1, width])

    def _stage(self, x: str, stage: StageConfig) -> str:
        tokens = port_name(stage, "tokens")
        for name in ("cos", "sin"):
            self.input(port_name(stage, name), [tokens, stage.head_width // 2])
        self.input(port_name(stage, "mask"), [1, tokens, port_name(stage, "span")])
        chunk = self.op("Shape", port_name(stage, "cos"), start=1, end=2)
        ring_and_chunk = self.op("Concat", [ring_slots(stage)], chunk, axis=0)

        if stage.projects:
            x = self.linear(x, self.weights[f"{stage.name}.input_proj.weight"])
        for index in range(stage.layers):
            x = self._layer(x, stage, index, ring_and_chunk)
        if stage.projects:
            x = self.linear(x, self.weights[f"{stage.name}.output_proj.weight"])
        return x

    def _layer(self, x: str, stage: StageConfig, index: int, ring_and_chunk: str) -> str:
        op = self.op
        linear = self.layer_linear
        weights = fold_layer(self.weights, stage, index)
        norm = "RMSNormalization" if stage.rms_norm else "LayerNormalization"
        qkv = linear(op(norm, x, *weights.norm1, epsilon=NORM_EPSILON), weights.in_proj)
        x = op("Add", x, linear(self._attend(qkv, stage, index, ring_and_chunk), weights.out_proj))
        hidden = linear(op(norm, x, *weights.norm2, epsilon=NORM_EPSILON), weights.up)
        if stage.swiglu:
            gates, values = self.split(hidden, 2, [stage.ffn_width] * 2)
            hidden = op("Mul", op("Mul", gates, op("Sigmoid", gates)), values)
        else:
            hidden = op("Gelu", hidden)
        return op("Add", x, linear(hidden, weights.down))

    def _attend(self, qkv: str, stage: StageConfig, index: int, ring_and_chunk: str) -> str:
        op = self.op
        tokens = port_name(stage, "tokens")
        heads = stage.heads
        width = stage.head_width
        slots = ring_slots(stage)
        keys = self.input(port_name(stage, index, "keys"), [heads, slots, width])
        values = self.input(port_name(stage, index, "values"), [heads, width, slots])

        def turned(x: str) -> str:
            return op("Transpose", x, perm=[0, 1, 3, 2])

        qkv = op("Transpose", op("Reshape", qkv, [0, 0, 3 * heads, width]), perm=[0, 2, 1, 3])
        qk, v = self.split(qkv, 1, [2 * heads, heads])
        qk = op(
            "RotaryEmbedding", qk, port_name(stage, "cos"), port_name(stage, "sin"), interleaved=1
        )
        q, k = self.split(qk, 1, [heads, heads])
        q = turned(q)
        v = turned(v)
        self.output(k, port_name(stage, index, "new_keys"), [heads, tokens, width])
        self.output(v, port_name(stage, index, "new_values"), [heads, width, tokens])

        # The rings are the left operands. The runtime repacks a right one on every call, which
        # for a ring takes as long as the product.
        scores = turned(op("Concat", op("MatMul", keys, q), op("MatMul", k, q), axis=2))
        weights = op("Softmax", op("Add", scores, port_name(stage, "mask")), axis=3)
        on_ring, on_chunk = map(turned, self.split(weights, 3, ring_and_chunk))
        mixed = op("Add", op("MatMul", values, on_ring), op("MatMul", v, on_chunk))
        return op("Reshape", op("Transpose", mixed, perm=[0, 3, 1, 2]), [0, 0, heads * width])

    def quantize_by_angle(self, latent: str, search: Search) -> str:
        views = self.op("Add", self.linear(latent, search.weight), search.bias)
        codes = []
        for directions, images in zip(search.directions, search.images, strict=True):
            sizes = [len(directions), later := images.shape[1]]
            view, views = self.split(views, 2, sizes) if later else (views, "")
            codes.append(self.op("ArgMax", self.linear(view, directions.T), axis=2, keepdims=0))
            if later:
                views = self.op("Sub", views, self.op("Gather", images, codes[-1]))
        return self._side_by_side(codes)

    def quantize_by_distance(self, latent: str, quantizer: SplitQuantizerConfig) -> str:
        op = self.op
        codes = []
        for index, group in enumerate(quantizer.groups):
            residual = self.linear(latent, self.weights[f"quantizer.input_proj.{index}.weight"])
            for k in group:
                rows = self.weights[quantizer.codebook_name(k)]
                table = self.constant(rows)  # one copy, for the search and for the subtraction
                matches = op(
                    "Gemm", op("Flatten", residual, axis=2), table, -half_squares(rows), transB=1
                )
                best = op("ArgMax", matches, axis=1, keepdims=0)
                codes.append(op("Reshape", best, op("Shape", residual, end=2)))
                if k != group[-1]:
                    residual = op("Sub", residual, op("Gather", table, codes[-1]))
        return self._side_by_side(codes)

    def _side_by_side(self, codes: list[str]) -> str:
        return self.op("Concat", *(self.op("Unsqueeze", code, [2]) for code in codes), axis=2)

    def look_up_groups(self, codes: str, trust: str, quantizer: SplitQuantizerConfig) -> str:
        op = self.op
        parts = []
        for index, group in enumerate(quantizer.groups):
            table, offsets = stack_codebooks(
                [self.weights[quantizer.decoder_codebook_name(k)] for k in group]
            )
            columns = ([group.start], [group.stop], [2])
            rows = op("Gather", table, op("Add", op("Slice", codes, *columns), offsets))
            scaled = op("Mul", rows, op("Unsqueeze", op("Slice", trust, *columns), [3]))
            total = op("ReduceSum", scaled, [2], keepdims=0)
            parts.append(self.linear(total, self.weights[f"quantizer.output_proj.{index}.weight"]))
        return op("Sum", *parts)

    def look_up_folded(self, codes: str, trust: str, lookup: Lookup) -> str:
        op = self.op
        rows = op("Gather", lookup.table, op("Add", codes, lookup.offsets))
        vectors, ones = self.split(rows, 3, [self.config.quantizer.code_width, 1])
        rows = op("Concat", op("Mul", vectors, op("Unsqueeze", trust, [3])), ones, axis=3)
        joined = op("Reshape", rows, [0, 0, lookup.weight.shape[1]])
        return op("Add", self.linear(joined, lookup.weight), lookup.bias)

    def harmonic_head(self, x: str, widths: Sequence[int]) -> str:
        op = self.op
        weights = self.weights
        envelope, pitch, voicing = self.split(x, 2, list(widths), parts=3)
        belief = op("Softmax", op("MatMul", pitch, weights["head.pitch"]), axis=2)
        depth = op("MatMul", op("Sigmoid", voicing), weights["head.voicing"])
        ripple = op("Mul", op("MatMul", belief, weights["head.combs"]), depth)
        return op("Add", op("Add", envelope, weights["head.bias"]), ripple)


def encoder_graph(checkpoint: Checkpoint, int8: bool) -> bytes:
    """`steps` -> latent, codes."""
    graph = _Graph(checkpoint, "encoder", int8)
    config = checkpoint.config
    quantizer = config.quantizer
    latent = graph.tower(graph.input("steps", ["steps", config.encoder.in_width]), config.encoder)
    if isinstance(quantizer, SplitQuantizerConfig):
        codes = graph.quantize_by_distance(latent, quantizer)
    else:
        codes = graph.quantize_by_angle(latent, fold_search(checkpoint))
    graph.output(latent, "latent", ["frames", quantizer.in_width])
    graph.output(codes, "codes", ["frames", quantizer.codebooks], TensorProto.INT64)
    return graph.finish(latent, codes)


def decoder_graph(checkpoint: Checkpoint, int8: bool) -> bytes:
    """`codes`, `trust` -> steps."""
    graph = _Graph(checkpoint, "decoder", int8)
    config = checkpoint.config
    quantizer = config.quantizer
    codes = graph.input("codes", ["frames", quantizer.codebooks], TensorProto.INT64)
    trust = graph.input("trust", ["frames", quantizer.codebooks])
    if isinstance(quantizer, SplitQuantizerConfig):
        latent = graph.look_up_groups(codes, trust, quantizer)
    else:
        latent = graph.look_up_folded(codes, trust, fold_lookup(checkpoint))
    return _finish_decoder(graph, latent)


def latent_decoder_graph(checkpoint: Checkpoint, int8: bool) -> bytes:
    """`latent`, the quantizer's output -> steps."""
    graph = _Graph(checkpoint, "decoder", int8)
    width = checkpoint.config.quantizer.out_width
    return _finish_decoder(graph, graph.input("latent", ["frames", width]))


def _finish_decoder(graph: _Graph, latent: str) -> bytes:
    config = graph.config
    steps = graph.tower(latent, config.decoder)
    if config.spectral:
        steps = graph.harmonic_head(steps, config.spectral.head_widths)
    graph.output(steps, "steps", ["steps", config.synthesis_width])
    return graph.finish(steps)
