"""Convolutions and residual blocks in an ONNX graph, with their histories as inputs and outputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...spec.blocks import LAYER_NORM_EPSILON, NORM_EPSILON, ConvConfig, ResidualConfig, Timing
from ...spec.checkpoint import Checkpoint
from ...spec.kv_cache import port_name
from ..signature import INSIDE, noise_port
from .builder import GraphBuilder

_END = 2**62  # of a slice


class ConvolutionGraph(GraphBuilder):
    """Activations are [streams, tokens, width]."""

    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__(name)
        self.weights = checkpoint.weights
        self.config = checkpoint.config

    def linear(self, x: str, weight: NDArray[Any]) -> str:
        return self.op("MatMul", x, weight.T)

    def residual(self, x: str, block: ResidualConfig) -> str:
        branch = x
        for conv in block.branch:
            branch = self.conv(branch, conv)
        if block.noise:
            name = noise_port(block.name)
            branch = self.op("Mul", branch, self.input(name, [f"{name}_tokens", 1]))
        if waits := block.skip.history_tokens:
            x = self.op("Slice", self._after_history(x, block.skip), [0], [-waits], [1])
        return self.op("Add", x, branch)

    def conv(self, x: str, conv: ConvConfig) -> str:
        op = self.op
        x = self._activate(x, conv)
        if conv.timing:
            x = op("Mul", x, self._inside(conv.timing))
        if conv.history_tokens:
            x = self._after_history(x, conv)

        weight = self.weights[f"{conv.name}.weight"]
        if conv.groups > 1:
            spacing = {"strides": [conv.stride], "dilations": [conv.dilation]}
            x = op("Transpose", x, perm=[0, 2, 1])
            x = op("Conv", x, weight, group=conv.groups, **spacing)
            x = op("Transpose", x, perm=[0, 2, 1])
        else:  # as one product over the taps side by side, which is several times faster than Conv
            starts = range(0, conv.taps * conv.dilation, conv.dilation)
            taps = [
                op("Slice", x, [start], [start - starts[-1] or _END], [1], [conv.stride])
                for start in starts
            ]
            x = self.linear(op("Concat", *taps, axis=2), weight.mT.reshape(len(weight), -1))
        return op("Add", x, self.weights[f"{conv.name}.bias"]) if conv.bias else x

    def _activate(self, x: str, conv: ConvConfig) -> str:
        op = self.op
        ones = np.ones(conv.in_width)
        match conv.activation:
            case "elu":
                return op("Elu", x)
            case "gelu":
                return op("Gelu", x)
            case "snake":
                wave = op("Sin", op("Mul", x, self.weights[f"{conv.name}.frequency"]))
                ripple = op("Mul", op("Mul", wave, wave), self.weights[f"{conv.name}.gain"])
                return op("Add", x, ripple)
            case "layer_norm":
                return op("LayerNormalization", x, ones, epsilon=LAYER_NORM_EPSILON)
            case "rms_norm":
                return op("RMSNormalization", x, ones, epsilon=NORM_EPSILON)
        return x

    def _inside(self, timing: Timing) -> str:
        """[streams, tokens, 1]: which of a block's late tokens lie inside the stream."""
        rate = timing.tokens_per_frame
        each = self.op("Expand", self.op("Unsqueeze", INSIDE, [2]), [1, 1, rate])
        first = self.config.lookahead_frames * rate - timing.late_tokens
        span = ([first], [-timing.late_tokens or _END], [1])
        return self.op("Slice", self.op("Reshape", each, [0, -1, 1]), *span)

    def _after_history(self, x: str, conv: ConvConfig) -> str:
        op = self.op
        shape = [conv.history_tokens, conv.in_width]
        history = self.input(port_name(conv, "history"), shape)
        if conv.repeats_first:
            is_first = self.input(port_name(conv, "is_first"), [1, 1])
            history = op("Add", history, op("Mul", is_first, op("Slice", x, [0], [1], [1])))
        x = op("Concat", history, x, axis=1)
        last = op("Slice", x, [-conv.history_tokens], [_END], [1])
        self.output(last, port_name(conv, "new_history"), shape)
        return x
