"""Runs a saved Core ML package in NumPy, with `MLModel`'s interface and its refusals.

It stands in for Apple's runtime, off macOS. Each op computes in float32 and rounds to its declared
type, so fp16 here is a little kinder than hardware that also accumulates in fp16.
"""

import sys
from functools import cache

import numpy as np
from scipy import special

from tonewire.codec.backends.coreml import backend as coreml
from tonewire.codec.backends.coreml.conversion import quietly

with quietly():
    import coremltools as ct
    from coremltools.converters.mil.frontend.milproto.load import load
    from coremltools.converters.mil.mil import types

APPLE_RUNTIME = coreml.apple_runtime


def runtime():
    """To put in place of `apple_runtime`. On macOS it is that one."""
    return APPLE_RUNTIME() if sys.platform == "darwin" else lambda path, _: Package(path)


def slice_of(x, begin, end, stride=None, begin_mask=None, end_mask=None, squeeze_mask=None):
    def flag(mask, axis):
        return mask is not None and mask[axis]

    return tuple(
        (0 if flag(begin_mask, axis) else begin[axis])
        if flag(squeeze_mask, axis)
        else slice(
            None if flag(begin_mask, axis) else begin[axis],
            None if flag(end_mask, axis) else end[axis],
            None if stride is None else stride[axis],
        )
        for axis in range(x.ndim)
    )


def slice_update(x, update, **where):
    x = x.copy()
    x[slice_of(x, **where)] = update
    return x


def layer_norm(x, axes, epsilon, gamma=1, beta=0):
    centred = x - x.mean(tuple(axes), keepdims=True)
    return centred / np.sqrt((centred**2).mean(tuple(axes), keepdims=True) + epsilon) * gamma + beta


def gelu(x, mode):
    assert mode == "EXACT"
    return x * special.ndtr(x)


def gather(x, indices, axis, batch_dims=0, validate_indices=False):
    assert batch_dims == 0
    assert 0 <= indices.min() <= indices.max() < x.shape[axis], "undefined in Core ML"
    return x.take(indices, axis)


def concat(values, axis, interleave):
    assert not interleave
    return np.concatenate(values, axis)


def conv(x, weight, strides, groups, pad, pad_type, dilations, bias=None):
    assert (pad_type, pad.any()) in (("valid", False), ("custom", False))
    span = (weight.shape[2] - 1) * dilations[0] + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, span, 2)
    windows = windows[0, :, :: strides[0], :: dilations[0]]
    columns = windows.swapaxes(1, 2).reshape(groups, -1, windows.shape[1])
    out = (weight.reshape(groups, -1, columns.shape[1]) @ columns).reshape(1, len(weight), -1)
    return out if bias is None else out + bias[:, None]


def zero_pad(x, pad, mode, constant_val):
    assert (mode, constant_val) == ("constant", 0)
    pairs = np.reshape(pad, (-1, 2)).tolist()
    return np.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs)


def split(x, axis, split_sizes=None, num_splits=None):
    return np.split(x, num_splits if split_sizes is None else np.cumsum(split_sizes)[:-1], axis)


def matmul(x, y, transpose_x, transpose_y):
    return (x.mT if transpose_x else x) @ (y.mT if transpose_y else y)


OPS = {
    **{
        name: lambda x, y, ufunc=ufunc: ufunc(x, y)
        for name, ufunc in {
            "add": np.add,
            "sub": np.subtract,
            "mul": np.multiply,
            "real_div": np.divide,
            "maximum": np.maximum,
            "minimum": np.minimum,
            "equal": np.equal,
            "less": np.less,
            "greater_equal": np.greater_equal,
        }.items()
    },
    **{
        f.__name__: f for f in (slice_update, layer_norm, gelu, gather, concat, conv, split, matmul)
    },
    "cast": lambda x, dtype: x,  # every result is cast to its declared type
    "identity": lambda x: x,
    "clip": lambda x, alpha, beta: x.clip(alpha, beta),
    "select": lambda cond, a, b: np.where(cond, a, b),
    "linear": lambda x, weight, bias: x @ weight.T + bias,
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0))),
    "relu": lambda x: np.maximum(x, 0),
    "exp": lambda x: np.exp(x),
    "log": lambda x, epsilon: np.log(x + epsilon),
    "sqrt": lambda x: np.sqrt(x),
    "rsqrt": lambda x, epsilon: 1 / np.sqrt(x + epsilon),
    "sin": lambda x: np.sin(x),
    "tanh": lambda x: np.tanh(x),
    "silu": lambda x: x * special.expit(x),
    "tile": lambda x, reps: np.tile(x, reps),
    "pad": zero_pad,
    "sigmoid": lambda x: special.expit(x),
    "softmax": lambda x, axis: special.softmax(x, axis),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, perm: x.transpose(perm),
    "stack": lambda values, axis: np.stack(values, axis),
    "squeeze": lambda x, axes: x.squeeze(tuple(axes)),
    "expand_dims": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "slice_by_index": lambda x, **where: x[slice_of(x, **where)],
    "reduce_sum": lambda x, axes, keep_dims: x.sum(tuple(axes), keepdims=bool(keep_dims)),
    "reduce_mean": lambda x, axes, keep_dims: x.mean(tuple(axes), keepdims=bool(keep_dims)),
    "reduce_max": lambda x, axes, keep_dims: x.max(tuple(axes), keepdims=bool(keep_dims)),
    "reduce_argmax": lambda x, axis, keep_dims, **_: x.argmax(axis, keepdims=bool(keep_dims)),
}


@cache
def dtype_of(mil_type):
    return np.dtype(types.nptype_from_builtin(mil_type))


def widened(value):
    return value.astype(np.float32) if getattr(value, "dtype", None) == np.float16 else value


class Package:
    def __init__(self, path):
        with quietly():
            saved = ct.models.MLModel(str(path), skip_model_load=True)
            self.spec = saved.get_spec()
            program = load(self.spec, self.spec.specificationVersion, saved.weights_dir)
        self.main = program.functions["main"]
        self._inputs = {port.name: port.type.multiArrayType for port in self.spec.description.input}
        self._states = {p.name: p.type.stateType.arrayType for p in self.spec.description.state}
        self._constants, self._steps = {}, []
        for op in self.main.operations:
            if op.op_type == "const":
                self._constants[op.outputs[0].name] = widened(op.outputs[0].val)
            elif op.op_type.startswith("constexpr_"):
                self._constants[op.outputs[0].name] = widened(op.materialized_val_inference())
            else:
                inputs = {key: var for key, var in op.inputs.items() if var is not None}
                outputs = [(var.name, var.shape, var.dtype) for var in op.outputs]
                assert all(len(shape) <= 5 for _, shape, _ in outputs), "Core ML stops at rank 5"
                self._steps.append((op.op_type, inputs, outputs))

    def make_state(self):
        if not self._states:
            raise RuntimeError("the model has no states")
        return {name: np.zeros(kind.shape, np.float32) for name, kind in self._states.items()}

    def predict(self, data, state=None):
        self._check(data, state)
        values = self._constants | data

        def value(var):
            return [*map(value, var)] if isinstance(var, list | tuple) else values[var.name]

        for kind, inputs, outputs in self._steps:
            if kind == "read_state":
                result = state[inputs["input"].name]
            elif kind == "coreml_update_state":
                result = state[inputs["state"].name] = value(inputs["value"])
            else:
                result = OPS[kind](**{key: value(var) for key, var in inputs.items()})
            results = result if isinstance(result, list) else [result]
            for (name, shape, dtype), array in zip(outputs, results, strict=True):
                assert array.shape == shape, (kind, name)
                values[name] = widened(array.astype(dtype_of(dtype), copy=False))
        return {var.name: values[var.name].copy() for var in self.main.outputs}

    def _check(self, data, state):
        if unknown := set(data) ^ set(self._inputs):
            raise KeyError(f"the input {min(unknown)} is missing, or is not the model's")
        if bool(self._states) != (state is not None):
            raise RuntimeError("a state goes with a stateful model, and only with one")
        for name, array in data.items():
            declared = self._inputs[name]
            expected = np.int32 if declared.dataType == declared.INT32 else np.float32
            if not isinstance(array, np.ndarray) or array.dtype != expected:
                raise TypeError(f"{name} must be an array of {expected.__name__}")
            if array.shape != tuple(declared.shape):
                raise ValueError(f"{name} has shape {array.shape}, not {tuple(declared.shape)}")
