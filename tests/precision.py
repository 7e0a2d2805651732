"""Prints what lower precisions cost `mini`: python tests/precision.py CLIPS_FOLDER

It lives here because, away from macOS, Core ML's packages run only in `mil`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import mil
from tonewire import codec
from tonewire.codec.evaluation.scores import pesq_and_stoi
from tonewire.codec.export import CoreMLOptions, export_coreml
from tonewire.codec.export.reload import load_packages
from tonewire.codec.files import read_audio

PASSES = 4


def models(scratch):
    yield "fp32", codec.load("mini")
    for backend in ("native", "onnx"):
        yield f"{backend}, int8", codec.load("mini", backend, precision="int8")
    for bits in (None, 6):
        folder = scratch / str(bits)
        export_coreml("mini", folder, CoreMLOptions(palettize=bits))
        size = sum(path.stat().st_size for path in folder.rglob("*.mlpackage/**/*"))
        yield f"Core ML, {bits or 16} bits, {size / 1e6:.1f} MB", load_packages("mini", folder)


def main(folder, scratch):
    mil.coreml.apple_runtime = mil.runtime
    clips = [read_audio(path)[0][:, 0] for path in sorted(folder.glob("*.wav"))]
    edges = np.cumsum([len(clip) for clip in clips])
    one_pass = np.pad(np.concatenate(clips), (0, -edges[-1] % 1280))  # whole frames
    audio, reference = np.tile(one_pass, PASSES), None
    for name, model in models(scratch):
        codes = model.encode(audio)
        reference = codes if reference is None else reference
        passes = model.decode(codes)[: len(audio), 0].reshape(PASSES, -1)
        line = f"{name:28} agreement {(codes == reference).mean():6.1%}"
        for label, heard in ("first", passes[0]), ("last", passes[-1]):
            pesq, stoi = np.mean(list(map(pesq_and_stoi, clips, np.split(heard, edges))), axis=0)
            line += f"   {label} pass {pesq:.2f} {stoi:.3f}"
        print(line, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
