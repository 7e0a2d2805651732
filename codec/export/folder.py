"""An export: a folder of graphs with their manifest, which appears whole or not at all."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.numpy import save_file

from ..backends.coreml.options import CoreMLOptions
from ..backends.signature import Signature, codec_signatures, prior_signature
from ..dsp.features import shared_analysis
from ..errors import FileError, require_extra
from ..loading import read_model
from ..spec.checkpoint import Checkpoint
from ..spec.prior_file import PriorCheckpoint
from ..spec.registry import ModelSpec, locate
from ..system.atomic import atomic_folder
from .guide import write_guide
from .phase import vocoder_signature

MANIFEST_FILE = "manifest.json"
_ANALYSIS_FILE = "analysis.safetensors"

PathLike = str | os.PathLike[str]


def export_coreml(
    model: ModelSpec,
    folder: PathLike,
    options: CoreMLOptions | None = None,
    *,
    prior: PathLike | None = None,
    force: bool = False,
) -> None:
    """A `.mlpackage` each for the encoder and the decoder, and any vocoder and prior."""
    require_extra("coreml", "Core ML", "coremltools", "torch", "sklearn")
    from ..backends.coreml.conversion import convert

    chosen = options or CoreMLOptions()

    def save(source: Checkpoint | PriorCheckpoint, signature: Signature, path: Path) -> None:
        # The weights of the vocoder's solve span more than fp16 can hold.
        own = CoreMLOptions("fp32") if signature.part == "vocoder" else chosen
        convert(source, signature, own, path)

    export = _Export(model, prior, Path(folder), force)
    export.write(
        export.signatures("int32", chosen.stateful),
        ".mlpackage",
        save,
        {"runtime": "coreml", "dynamic": [], **asdict(chosen)},
    )


def export_pt2(
    model: ModelSpec, folder: PathLike, *, prior: PathLike | None = None, force: bool = False
) -> None:
    """`torch.export` programs for any number of streams. They take a dict and return one."""
    require_extra("torch", "export pt2", "torch")
    import torch

    from ..backends.torch.tracing import trace

    def save(source: Checkpoint | PriorCheckpoint, signature: Signature, path: Path) -> None:
        program = trace(source, signature, any_batch=True)
        program.example_inputs = None  # or two streams' caches would be stored too
        torch.export.save(program, path)

    export = _Export(model, prior, Path(folder), force)
    export.write(
        export.signatures("int64"), ".pt2", save, {"runtime": "pt2", "dynamic": ["streams"]}
    )


def export_onnx(model: ModelSpec, folder: PathLike, *, force: bool = False) -> None:
    """The graphs that the `onnx` backend runs, for any number of streams and frames.

    A vocoder's graph takes one frame at a time.
    """
    require_extra("onnx", "export onnx", "onnx")
    from ..backends.onnx.graph import decoder_graph, encoder_graph
    from .phase_onnx import vocoder_onnx

    export = _Export(model, None, Path(folder), force)

    def save(_: object, signature: Signature, path: Path) -> None:
        if signature.part == "vocoder":
            assert export.checkpoint.phase is not None
            path.write_bytes(vocoder_onnx(export.checkpoint.phase))
            return
        build = encoder_graph if signature.part == "encoder" else decoder_graph
        path.write_bytes(build(export.checkpoint, False))

    signatures = codec_signatures(export.checkpoint.config, "int64", values_transposed=True)
    export.write(signatures, ".onnx", save, {"runtime": "onnx", "dynamic": ["streams", "frames"]})


def check_export_folder(folder: Path, force: bool) -> None:
    """Refuse, before any work, to write over anything but an export."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        if not (folder / MANIFEST_FILE).is_file():
            raise FileError(f"{folder}: exists and is not an export; choose another folder")
        if not force:
            raise FileError(f"{folder}: already holds an export; use --force to replace it")


class _Export:
    def __init__(self, model: ModelSpec, prior: PathLike | None, folder: Path, force: bool) -> None:
        check_export_folder(folder, force)
        self._folder, (self._name, source) = folder, locate(model)
        self.checkpoint, find_prior = read_model(self._name, source, prior)
        self._prior = found.checkpoint if (found := find_prior()) else None

    def signatures(self, integer: str, stateful: bool = False) -> list[Signature]:
        found = codec_signatures(self.checkpoint.config, integer, stateful=stateful)
        return found + (
            [prior_signature(self._prior.config, integer, stateful)] if self._prior else []
        )

    def write(
        self,
        signatures: list[Signature],
        suffix: str,
        save: Callable[[Checkpoint | PriorCheckpoint, Signature, Path], None],
        about: dict[str, Any],
    ) -> None:
        config = self.checkpoint.config
        graphs = {}
        if self.checkpoint.phase is not None:
            signatures = [*signatures, vocoder_signature()]
        with atomic_folder(self._folder) as folder:
            for signature in signatures:
                source = self._prior if signature.part == "prior" else None
                save(source or self.checkpoint, signature, folder / (signature.part + suffix))
                graphs[signature.part] = {"file": signature.part + suffix} | signature.describe()
            if config.spectral:
                tables = shared_analysis(config.spectral, config.sample_rate).tables()
                save_file(tables, folder / _ANALYSIS_FILE)
            manifest = {
                "version": 1,
                **about,
                "model": self._name,
                "fingerprint": self.checkpoint.fingerprint,
                "prior": self._prior.fingerprint if self._prior and "prior" in graphs else None,
                "sample_rate": config.sample_rate,
                "channels": config.channels,
                "frame_samples": config.frame_samples,
                "delay_samples": config.delay_samples,
                "lookahead_samples": config.lookahead_samples,
                "lookahead_frames": config.lookahead_frames,
                "lead_samples": config.lead_samples,
                "codebooks": config.quantizer.codebooks,
                "codebook_size": config.quantizer.codebook_size,
                "spectral": config.spectral and asdict(config.spectral) | {"file": _ANALYSIS_FILE},
                "graphs": graphs,
            }
            write_guide(folder, self.checkpoint, manifest)
            (folder / MANIFEST_FILE).write_text(json.dumps(manifest, indent=2) + "\n")
