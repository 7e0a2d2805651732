"""Runtimes for the network. Everything above this package is the same for all of them."""

from ..arrays import check_range
from ..checkpoint import Checkpoint
from ..errors import BackendError, require_extra
from .interface import Backend

__all__ = ["Backend", "create_backend"]

BACKENDS = ("onnx", "torch")


def create_backend(
    checkpoint: Checkpoint, name: str | None, threads: int | None, device: str, precision: str
) -> Backend:
    """With no name: `onnx` on the CPU and `torch` on any other device."""
    if threads is not None:
        check_range("threads", threads, 1, 1024)
    name = name or ("onnx" if device == "cpu" else "torch")
    if precision not in (("fp32", "int8") if name == "onnx" else ("fp32",)):
        raise BackendError(f"the precision must be fp32, or int8 on onnx, not {precision!r}")
    if name == "onnx":
        if device != "cpu":
            raise BackendError(f"the onnx backend runs on the CPU; use torch for {device!r}")
        from .onnx import OnnxBackend

        return OnnxBackend(checkpoint, threads, precision)
    if name == "torch":
        require_extra("torch", "the torch backend", "torch")
        from .torch import TorchBackend

        return TorchBackend(checkpoint, threads, device)
    raise BackendError(f"unknown backend {name!r}; choose from {', '.join(BACKENDS)}")
