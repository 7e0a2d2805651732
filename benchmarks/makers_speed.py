"""Times Qwen3's tokenizer or SNAC beside its makers' code, and measures how well the two agree.

    python benchmarks/makers_speed.py qwen3|snac [FOLDER]

It needs `make build/oracles`. The weights are seeded, at full size, and are kept in FOLDER. The
makers' torch code decodes 12 s in one piece, and ours a frame at a time. They take turns.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from tonewire import codec

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import makers

ROUNDS = {"qwen3": 1, "snac": 2}
SETTINGS = [("fp32", 1), ("compact", 1), ("compact", 2)]


def streamed(stream, pieces):
    """The whole result, and the seconds that it took."""
    began = time.perf_counter()
    result = np.concatenate([*map(stream.push, pieces), stream.flush()])
    return result, time.perf_counter() - began


def main(family, folder=None):
    folder = Path(folder or makers.ROOT / "build" / f"seeded-{family}")
    if not (folder / "reference.npz").exists():
        makers.write(family, "full", folder)
    reference = dict(np.load(folder / "reference.npz"))
    frames = reference["codes"][:, None]
    models = {(p, n): codec.load(folder, "native", n, precision=p) for p, n in SETTINGS}
    seconds = defaultdict(list)
    audio = {}
    for _ in range(ROUNDS[family]):
        seconds["makers"].append(makers.decoding_seconds(family, folder))
        for setting, model in models.items():
            streamed(model.decoder(), frames[:2])
            audio[setting], took = streamed(model.decoder(), frames)
            seconds[setting].append(took)

    theirs = min(seconds["makers"])
    print(f"makers, 1 thread: {1000 * theirs / len(frames):.1f} ms a frame")
    for (precision, threads), model in models.items():
        took = min(seconds[precision, threads])
        error = audio[precision, threads][:, 0] - reference["audio"]
        agreement_db = 20 * np.log10(np.linalg.norm(reference["audio"]) / np.linalg.norm(error))
        codes, encoding = streamed(
            model.encoder(), np.array_split(reference["speech"], len(frames))
        )
        print(
            f"{precision}, {threads} thread(s): {1000 * took / len(frames):.1f} ms a frame, "
            f"{theirs / took:.1f}x, {agreement_db:.1f} dB; encoding "
            f"{1000 * encoding / len(frames):.1f} ms, {np.mean(codes == frames[:, 0]):.2%} of codes"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
