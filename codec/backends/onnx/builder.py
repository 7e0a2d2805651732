"""Writes an ONNX graph one operation at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

RUNTIME_OPS = "com.microsoft"
_OPSET = 23  # the first with RotaryEmbedding
_IR_VERSION = 11

Operand = str | NDArray[Any] | list[int] | float
"""The name of a value in the graph, or a constant. Python integers become int64."""


class GraphBuilder:
    """Every input and output has the streams as its first axis."""

    def __init__(self, name: str) -> None:
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(RUNTIME_OPS, 1)]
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
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        outputs = [f"{kind}_{len(self._graph.node)}_{i}" for i in range(results)]
        self._graph.node.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs

    def constant(self, value: Operand) -> str:
        array = np.asarray(value)
        if array.dtype != np.uint8:
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name
