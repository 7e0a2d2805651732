"""A model's steps as files for other runtimes. docs/backends.md says how to drive them."""

from ..backends.coreml_options import CoreMLOptions
from .folder import export_coreml, export_onnx, export_pt2

__all__ = ["CoreMLOptions", "export_coreml", "export_onnx", "export_pt2"]
