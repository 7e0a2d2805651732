"""Prints what lower precisions cost: python benchmarks/precision.py CLIPS_FOLDER MODEL [BACKEND...]

The clips are 16 kHz WAV or FLAC files, at any depth. Away from macOS, Core ML's packages run only
in the tests' evaluator, so that backend needs PYTHONPATH=tests/support.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from tonewire import codec
from tonewire.codec.evaluation.scores import pesq_and_stoi
from tonewire.codec.export import CoreMLOptions, export_coreml
from tonewire.codec.export.reload import load_packages
from tonewire.codec.files import read_audio

LAYOUT = {"sample_rate": 16000, "channels": 1}
PRECISIONS = {"native": ["compact", "int16", "int8", "fp16"], "onnx": ["int8"]}


def variants(name, backends, scratch):
    yield "native, fp32", codec.load(name, "native", 1)
    for backend in backends:
        for precision in PRECISIONS.get(backend, []):
            yield f"{backend}, {precision}", codec.load(name, backend, 1, precision=precision)
    if "coreml" in backends:
        import mil

        mil.coreml.apple_runtime = mil.runtime
        for bits in (None, 6):
            folder = scratch / str(bits)
            export_coreml(name, folder, CoreMLOptions(palettize=bits))
            size = sum(path.stat().st_size for path in folder.rglob("*.mlpackage/**/*"))
            yield f"Core ML, {bits or 16} bits, {size / 1e6:.1f} MB", load_packages(name, folder)


def main(folder, name, backends, scratch):
    paths = sorted([*folder.rglob("*.wav"), *folder.rglob("*.flac")])
    clips = [read_audio(path)[0][:, 0] for path in paths]
    reference = None
    for label, model in variants(name, backends, scratch):
        encoded = [model.encode(clip, **LAYOUT) for clip in clips]
        heard = (model.decode(codes, **LAYOUT)[:, 0] for codes in encoded)
        scores = [pesq_and_stoi(a, b[: len(a)]) for a, b in zip(clips, heard, strict=True)]
        codes = np.concatenate(encoded)
        reference = codes if reference is None else reference
        same, (pesq, stoi) = codes == reference, np.mean(scores, axis=0)
        agreement = f"all codes {same.mean():7.2%}, the first {same[:, 0].mean():6.1%}"
        print(f"{label:28} {agreement}   PESQ {pesq:.3f}   STOI {stoi:.3f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:] or ["native"], Path(scratch))
