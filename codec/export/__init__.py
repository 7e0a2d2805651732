"""A model's steps as files for other runtimes. docs/backends.md says how to drive them."""

from .folder import export_coreml, export_onnx, export_pt2
from .options import CoreMLOptions

__all__ = ["CoreMLOptions", "export_coreml", "export_onnx", "export_pt2"]
