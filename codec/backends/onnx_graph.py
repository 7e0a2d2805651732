"""Builds one step of the encoder or the decoder as an ONNX graph, straight from a checkpoint.

The arithmetic is that of `modules`, with everything constant folded. `export.signature` lists a
graph's inputs and outputs: it reads the rings, and returns the chunk's own keys and values for the
host to store.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from ..spec.checkpoint import Checkpoint
from ..spec.description import StageConfig
from ..spec.kv_cache import port_name, ring_slots
from .folding import Lookup, Scaled, Search, fold_layer, fold_lookup, fold_search

_OPSET = 23  # the first with RotaryEmbedding
_IR_VERSION = 11
_RUNTIME_OPS = "com.microsoft"
_INT8_BLOCK = 128

Operand = str | NDArray[Any] | list[int] | int
"""The name of a value in the graph, or a constant. Python integers become int64."""


class _Graph:
    def __init__(self, checkpoint: Checkpoint, name: str, int8: bool) -> None:
        self.weights, self.config = checkpoint.weights, checkpoint.config
        self._int8 = int8
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_RUNTIME_OPS, 1)]
        self._model = helper.make_model(
            helper.make_graph([], name, [], []), opset_imports=opsets, ir_version=_IR_VERSION
        )
        self._graph = self._model.graph
        self._outputs: dict[str, tuple[str, list[int | str], int]] = {}

    def input(self, name: str, shape: Sequence[int | str], kind: int = TensorProto.FLOAT) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, kind, ["streams", *shape]))
        return name

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        return self._node(kind, operands, 1, attributes)[0]

    def split(self, x: str, axis: int, sizes: Operand, parts: int = 2) -> list[str]:
        return self._node("Split", (x, sizes), parts, {"axis": axis})

    def output(
        self, x: str, name: str, shape: Sequence[int | str], kind: int = TensorProto.FLOAT
    ) -> None:
        self._outputs[x] = (name, ["streams", *shape], kind)

    def finish(self, *results: str) -> bytes:
        """The outputs are `results`, then the others in their order."""
        for x in dict.fromkeys([*results, *self._outputs]):
            name, shape, kind = self._outputs[x]
            self._graph.node.append(helper.make_node("Identity", [x], [name]))
            self._graph.output.append(helper.make_tensor_value_info(name, kind, shape))
        serialized: bytes = self._model.SerializeToString()
        return serialized

    def _node(
        self, kind: str, operands: Sequence[Operand], results: int, attributes: dict[str, Any]
    ) -> list[str]:
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        outputs = [f"{kind}_{len(self._graph.node)}_{i}" for i in range(results)]
        self._graph.node.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs

    def _constant(self, value: Operand) -> str:
        array = np.asarray(value)
        if array.dtype != np.uint8:
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def linear(self, x: str, weight: NDArray[Any]) -> str:
        return self.op("MatMul", x, weight.T)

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
            domain=_RUNTIME_OPS,
            accuracy_level=4,
            **sizes,
        )

    def regroup(self, x: str, split: list[int], width: int) -> str:
        """Patch or unpatch: view as `split`, swap its last two axes, and flatten to `width`."""
        if 1 not in split:
            x = self.op("Transpose", self.op("Reshape", x, [0, -1, *split]), perm=[0, 1, 3, 2])
        return self.op("Reshape", x, [0, -1, width])

    def patch(self, x: str, size: int, out_width: int) -> str:
        return self.regroup(x, [size, out_width // size], out_width)

    def unpatch(self, x: str, size: int, out_width: int) -> str:
        return self.regroup(x, [out_width, size], out_width)

    def stage(self, x: str, stage: StageConfig) -> str:
        tokens = port_name(stage, "tokens")
        for name in ("cos", "sin"):
            self.input(port_name(stage, name), [tokens, stage.head_width // 2])
        self.input(port_name(stage, "mask"), [1, tokens, port_name(stage, "span")])
        chunk = self.op("Shape", port_name(stage, "cos"), start=1, end=2)
        ring_and_chunk = self.op("Concat", [ring_slots(stage)], chunk, axis=0)

        x = self.linear(x, self.weights[f"{stage.name}.input_proj.weight"])
        for index in range(stage.layers):
            x = self._layer(x, stage, index, ring_and_chunk)
        return self.linear(x, self.weights[f"{stage.name}.output_proj.weight"])

    def _layer(self, x: str, stage: StageConfig, index: int, ring_and_chunk: str) -> str:
        op, linear, weights = self.op, self.layer_linear, fold_layer(self.weights, stage, index)
        qkv = linear(op("LayerNormalization", x, *weights.norm1, epsilon=1e-5), weights.in_proj)
        x = op("Add", x, linear(self._attend(qkv, stage, index, ring_and_chunk), weights.out_proj))
        hidden = linear(op("LayerNormalization", x, *weights.norm2, epsilon=1e-5), weights.up)
        return op("Add", x, linear(op("Gelu", hidden), weights.down))

    def _attend(self, qkv: str, stage: StageConfig, index: int, ring_and_chunk: str) -> str:
        op, tokens = self.op, port_name(stage, "tokens")
        heads, width, slots = stage.heads, stage.head_width, ring_slots(stage)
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
        q, v = turned(q), turned(v)
        self.output(k, port_name(stage, index, "new_keys"), [heads, tokens, width])
        self.output(v, port_name(stage, index, "new_values"), [heads, width, tokens])

        # The rings are the left operands. The runtime repacks a right one on every call, which
        # for a ring takes as long as the product.
        scores = turned(op("Concat", op("MatMul", keys, q), op("MatMul", k, q), axis=2))
        weights = op("Softmax", op("Add", scores, port_name(stage, "mask")), axis=3)
        on_ring, on_chunk = map(turned, self.split(weights, 3, ring_and_chunk))
        mixed = op("Add", op("MatMul", values, on_ring), op("MatMul", v, on_chunk))
        return op("Reshape", op("Transpose", mixed, perm=[0, 3, 1, 2]), [0, 0, stage.width])

    def quantize(self, latent: str, search: Search) -> str:
        views, codes = self.op("Add", self.linear(latent, search.weight), search.bias), []
        for directions, images in zip(search.directions, search.images, strict=True):
            sizes = [len(directions), later := images.shape[1]]
            view, views = self.split(views, 2, sizes) if later else (views, "")
            codes.append(self.op("ArgMax", self.linear(view, directions.T), axis=2, keepdims=0))
            if later:
                views = self.op("Sub", views, self.op("Gather", images, codes[-1]))
        return self.op("Concat", *(self.op("Unsqueeze", code, [2]) for code in codes), axis=2)

    def dequantize(self, codes: str, trust: str, lookup: Lookup) -> str:
        op = self.op
        rows = op("Gather", lookup.table, op("Add", codes, lookup.offsets))
        vectors, ones = self.split(rows, 3, [self.config.quantizer.code_width, 1])
        rows = op("Concat", op("Mul", vectors, op("Unsqueeze", trust, [3])), ones, axis=3)
        joined = op("Reshape", rows, [0, 0, lookup.weight.shape[1]])
        return op("Add", self.linear(joined, lookup.weight), lookup.bias)

    def harmonic_head(self, x: str, widths: Sequence[int]) -> str:
        op, weights = self.op, self.weights
        envelope, pitch, voicing = self.split(x, 2, list(widths), parts=3)
        belief = op("Softmax", op("MatMul", pitch, weights["head.pitch"]), axis=2)
        depth = op("MatMul", op("Sigmoid", voicing), weights["head.voicing"])
        ripple = op("Mul", op("MatMul", belief, weights["head.combs"]), depth)
        return op("Add", op("Add", envelope, weights["head.bias"]), ripple)


def encoder_graph(checkpoint: Checkpoint, int8: bool) -> bytes:
    """`steps` -> latent, codes."""
    graph, config = _Graph(checkpoint, "encoder", int8), checkpoint.config
    x = graph.input("steps", ["steps", config.step_widths[0]])
    for stage in config.encoder.stages:
        x = graph.stage(graph.patch(x, stage.patch, stage.in_width), stage)
    latent = graph.patch(x, config.encoder.final_patch, config.quantizer.in_width)
    codes = graph.quantize(latent, fold_search(checkpoint))
    graph.output(latent, "latent", ["frames", config.quantizer.in_width])
    graph.output(codes, "codes", ["frames", config.quantizer.codebooks], TensorProto.INT64)
    return graph.finish(latent, codes)


def decoder_graph(checkpoint: Checkpoint, int8: bool) -> bytes:
    """`codes`, `trust` -> steps."""
    graph, config = _Graph(checkpoint, "decoder", int8), checkpoint.config
    codes = graph.input("codes", ["frames", config.quantizer.codebooks], TensorProto.INT64)
    trust = graph.input("trust", ["frames", config.quantizer.codebooks])
    x = graph.dequantize(codes, trust, fold_lookup(checkpoint))
    for stage in config.decoder.stages:
        x = graph.stage(graph.unpatch(x, stage.patch, stage.in_width), stage)
    x = graph.unpatch(x, config.decoder.final_patch, config.step_widths[1])
    if config.spectral:
        x = graph.harmonic_head(x, config.spectral.head_widths)
    graph.output(x, "steps", ["steps", config.spectral.bins if config.spectral else 1])
    return graph.finish(x)
