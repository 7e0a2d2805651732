"""Runtimes for the network. Everything above this package is the same for all of them."""

from typing import Any

from ..arrays import check_range
from ..engine.precisions import SYNONYMS
from ..errors import BackendError, require_extra
from ..spec.checkpoint import Checkpoint
from .interface import Backend

__all__ = ["Backend", "create_backend"]

BACKENDS = {
    "native": ("fp32", "compact", "int16", "int8", "fp16"),
    "onnx": ("fp32", "int8"),
    "torch": ("fp32",),
    "coreml": ("fp32", "fp16"),
}
"""With the precisions of each."""


def create_backend(
    checkpoint: Checkpoint,
    name: str | None,
    threads: int | None,
    device: str,
    precision: str,
    compute_units: str | None,
) -> Backend[Any]:
    """With no name: `torch` off the CPU; on it `native` where that runs, and else `onnx`."""
    if threads is not None:
        check_range("threads", threads, 1, 1024)
    needs_onnx = "the onnx backend" if name else "an install that could not compile the engine"
    name = name or ("torch" if device != "cpu" else _fastest_on_cpu(checkpoint))
    if name not in BACKENDS:
        raise BackendError(f"unknown backend {name!r}; choose from {', '.join(BACKENDS)}")
    if precision == "compact" and name != "native":
        precision = "fp32"  # it promises fp32's results, as fast as the backend can give them
    if name == "native":
        precision = SYNONYMS.get(precision, precision)
    if precision not in BACKENDS[name]:
        choices = " or ".join(BACKENDS[name])
        raise BackendError(f"on {name} the precision must be {choices}, not {precision!r}")
    if device != "cpu" and name != "torch":
        raise BackendError(f"the {name} backend has no devices; use torch for {device!r}")
    if compute_units and name != "coreml":
        raise BackendError("compute units are for the coreml backend")
    if name == "native":
        from .native import NativeBackend

        return NativeBackend(checkpoint, threads, precision)
    if name == "onnx":
        require_extra("onnx", needs_onnx, "onnx", "onnxruntime")
        from .onnx.backend import OnnxBackend

        return OnnxBackend(checkpoint, threads, precision)
    if name == "coreml":
        from .coreml.backend import CoreMLBackend
        from .coreml.options import CoreMLOptions

        return CoreMLBackend(checkpoint, CoreMLOptions(precision), compute_units or "all")
    require_extra("torch", "the torch backend", "torch")
    from .torch.backend import TorchBackend

    return TorchBackend(checkpoint, threads, device)


def _fastest_on_cpu(checkpoint: Checkpoint) -> str:
    from ..engine import library, program

    return "native" if library.find() and program.fits(checkpoint.config) else "onnx"
