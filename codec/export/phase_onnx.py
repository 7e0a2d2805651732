"""The vocoder as an ONNX graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from ..backends.onnx.builder import GraphBuilder, Operand
from ..dsp.ops import Ops
from ..dsp.vocoder_graph import VocoderGraph
from ..spec.checkpoint import Weights
from .phase import vocoder_signature


def vocoder_onnx(weights: Weights) -> bytes:
    """The serialized graph, for one frame of any number of streams."""
    graph = GraphBuilder("vocoder")
    signature = vocoder_signature()
    inputs = {
        port.name: _Value(graph, graph.input(port.name, port.shape[1:]))
        for port in signature.inputs
    }
    outputs = VocoderGraph(_OnnxOps(graph), weights)(inputs)
    for port in signature.outputs:
        graph.output(outputs[port.name].name, port.name, port.shape[1:])
    return graph.finish()


@dataclass(frozen=True)
class _Value:
    """A tensor in a graph. Arithmetic on it adds nodes."""

    graph: GraphBuilder
    name: str

    def op(self, kind: str, *others: "_Value | Operand", **attributes: Any) -> "_Value":
        operands = [other.name if isinstance(other, _Value) else other for other in others]
        return _Value(self.graph, self.graph.op(kind, self.name, *operands, **attributes))

    def __add__(self, other: "_Value | float") -> "_Value":
        return self.op("Add", _tensor(other))

    def __sub__(self, other: "_Value | float") -> "_Value":
        return self.op("Sub", _tensor(other))

    def __mul__(self, other: "_Value | float") -> "_Value":
        return self.op("Mul", _tensor(other))

    def __truediv__(self, other: "_Value") -> "_Value":
        return self.op("Div", other)

    def __matmul__(self, other: "_Value") -> "_Value":
        return self.op("MatMul", other)


def _tensor(operand: _Value | float) -> _Value | np.ndarray:
    return operand if isinstance(operand, _Value) else np.array(operand, np.float32)


class _OnnxOps(Ops):
    def __init__(self, graph: GraphBuilder) -> None:
        self._graph = graph

    def constant(self, values: np.ndarray) -> _Value:
        return _Value(self._graph, self._graph.constant(values.astype(np.float32)))

    def exp(self, x: _Value) -> _Value:
        return x.op("Exp")

    def log(self, x: _Value) -> _Value:
        return x.op("Log")

    def sqrt(self, x: _Value) -> _Value:
        return x.op("Sqrt")

    def gelu(self, x: _Value) -> _Value:
        return x.op("Gelu")

    def clip(self, x: _Value, low: float, high: float) -> _Value:
        return x.op("Clip", _tensor(low), _tensor(high))

    def minimum(self, x: _Value, y: _Value) -> _Value:
        return x.op("Min", y)

    def concat(self, parts: Sequence[_Value], axis: int) -> _Value:
        return parts[0].op("Concat", *parts[1:], axis=axis)

    def slice(self, x: _Value, axis: int, start: int, stop: int) -> _Value:
        return x.op("Slice", [start], [stop], [axis])

    def max(self, x: _Value) -> _Value:
        return x.op("ReduceMax", [-1])

    def reshape(self, x: _Value, *shape: int) -> _Value:
        return x.op("Reshape", [-1, *shape])

    def pad(self, x: _Value, axis: int, before: int, after: int) -> _Value:
        return x.op("Pad", [before, after], _tensor(0), [axis])

    def rows(self, table: _Value, indices: _Value) -> _Value:
        return table.op("Gather", indices.op("Cast", to=TensorProto.INT64))
