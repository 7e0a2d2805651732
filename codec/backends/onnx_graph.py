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

from ..arrays import CODEBOOK_SIZE
from ..checkpoint import Checkpoint
from ..config import StageConfig
from .positions import port_name, ring_slots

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

    def layer_linear(self, x: str, weight: NDArray[Any]) -> str:
        """With `int8`, weights and activations are rounded in blocks along each row.

        Each token has scales of its own, so its result depends on neither chunk nor batch.
        """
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
        def weight(name: str) -> NDArray[np.float32]:
            return self.weights[f"{stage.name}.transformer.layers.{index}.{name}"]

        def norm(x: str, name: str) -> str:
            gain, bias = weight(f"{name}.weight"), weight(f"{name}.bias")
            return self.op("LayerNormalization", x, gain, bias, epsilon=1e-5)

        def scaled(matrix: str, scale: str) -> NDArray[np.float32]:
            return weight(f"{matrix}.weight") * weight(f"{scale}.scale")[:, None]

        in_proj = weight("self_attn.in_proj.weight").copy()
        in_proj[: stage.width] *= stage.head_width**-0.5
        qkv = self.layer_linear(norm(x, "norm1"), in_proj)
        attended = self._attend(qkv, stage, index, ring_and_chunk)
        x = self.op(
            "Add", x, self.layer_linear(attended, scaled("self_attn.out_proj", "layer_scale_1"))
        )
        hidden = self.op("Gelu", self.layer_linear(norm(x, "norm2"), weight("ffn.0.weight")))
        return self.op("Add", x, self.layer_linear(hidden, scaled("ffn.2", "layer_scale_2")))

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

    def affine(self, name: str) -> NDArray[np.float64]:
        """A quantizer projection as [out, in + 1], its bias last."""
        weight, bias = (self.weights[f"quantizer.{name}.{part}"] for part in ("weight", "bias"))
        return np.column_stack([weight, bias]).astype(np.float64)

    def rows(self, book: int) -> NDArray[np.float64]:
        """A codebook with a column of ones, to meet the bias of `affine`."""
        rows = self.weights[f"quantizer.quantizers.{book}.codebook.weight"]
        return np.column_stack([rows, np.ones(CODEBOOK_SIZE)])

    def quantize(self, latent: str) -> str:
        # The residual is only ever seen through the codebooks' narrow input projections, so we
        # track those instead: each chosen row subtracts its image in the ones still to come.
        books, width = self.config.quantizer.codebooks, self.config.quantizer.code_width
        inward = np.concatenate([self.affine(f"quantizers.{k}.in_proj") for k in range(books)])
        start = inward[:, :-1] @ self.affine("input_proj")
        views = self.op("Add", self.linear(latent, start[:, :-1]), start[:, -1] + inward[:, -1])
        codes = []
        for k in range(books):
            later, rows = inward[(k + 1) * width :, :-1], self.rows(k)
            view, views = self.split(views, 2, [width, len(later)]) if len(later) else (views, "")
            lengths = np.linalg.norm(rows[:, :-1], axis=1, keepdims=True).clip(1e-12)
            similarity = self.linear(view, rows[:, :-1] / lengths)
            codes.append(self.op("ArgMax", similarity, axis=2, keepdims=0))
            if len(later):
                images = rows @ (later @ self.affine(f"quantizers.{k}.out_proj")).T
                views = self.op("Sub", views, self.op("Gather", images, codes[-1]))
        return self.op("Concat", *(self.op("Unsqueeze", code, [2]) for code in codes), axis=2)

    def dequantize(self, codes: str) -> str:
        # One table holds all codebooks, each after a row of zeros that code -1 (omitted) selects.
        books = range(self.config.quantizer.codebooks)
        table = np.concatenate([np.pad(self.rows(k), ((1, 0), (0, 0))) for k in books])
        offsets = [1 + k * (CODEBOOK_SIZE + 1) for k in books]
        rows = self.op("Gather", table, self.op("Add", codes, offsets))
        outward = np.concatenate([self.affine(f"quantizers.{k}.out_proj") for k in books], axis=1)
        end = self.affine("output_proj")
        joined = self.op("Reshape", rows, [0, 0, outward.shape[1]])
        return self.op("Add", self.linear(joined, end[:, :-1] @ outward), end[:, -1])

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
    codes = graph.quantize(latent)
    graph.output(latent, "latent", ["frames", config.quantizer.in_width])
    graph.output(codes, "codes", ["frames", config.quantizer.codebooks], TensorProto.INT64)
    return graph.finish(latent, codes)


def decoder_graph(checkpoint: Checkpoint, int8: bool) -> bytes:
    """`codes` -> steps."""
    graph, config = _Graph(checkpoint, "decoder", int8), checkpoint.config
    codes = graph.input("codes", ["frames", config.quantizer.codebooks], TensorProto.INT64)
    x = graph.dequantize(codes)
    for stage in config.decoder.stages:
        x = graph.stage(graph.unpatch(x, stage.patch, stage.in_width), stage)
    x = graph.unpatch(x, config.decoder.final_patch, config.step_widths[1])
    if config.spectral:
        x = graph.harmonic_head(x, config.spectral.head_widths)
    graph.output(x, "steps", ["steps", config.spectral.bins if config.spectral else 1])
    return graph.finish(x)
