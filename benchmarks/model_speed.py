"""Times a model in some precisions, beside the same in an earlier release, and beside any peers.

    python benchmarks/model_speed.py OLD_PYTHON MODEL PRECISION[:THREADS]... [--peer]

OLD_PYTHON is that of an environment with the earlier release. Each contestant of ours is a process
that runs this file, and all take turns, so that a machine's changing load falls on all alike.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from tonewire import codec
from tonewire.clients.bench.local import BATCH_STREAMS, FILE_SECONDS, speech, tonewire_contestant

ROUNDS = {"frame": 10, "batch": 6, "file": 3}
ROUND_FRAMES = {"frame": 10, "batch": 2}


def time_ms(encode, decode, audio):
    began = time.perf_counter()
    codes = encode(audio)
    encoded = time.perf_counter()
    decode(codes)
    return 1000 * (encoded - began), 1000 * (time.perf_counter() - encoded)


def time_round(model, contestant, kind):
    """[inputs, 2]: the milliseconds that a frame of one stream takes to encode, and to decode."""
    if (coding := getattr(contestant, kind, None)) is None:
        return []
    recording = speech(FILE_SECONDS, model.sample_rate, model.channels)
    if kind == "file":
        inputs, frames = [recording], len(recording) / model.frame_samples
    else:
        count = ROUND_FRAMES[kind]
        inputs = np.split(recording[: count * model.frame_samples], count)
        frames = BATCH_STREAMS if kind == "batch" else 1
    return (np.array([time_ms(*coding, audio) for audio in inputs]) / frames).tolist()


def contestant(name, precision, threads="1"):
    """Answers each line of its input, which names a kind of work, with one round's times."""
    model = codec.load(name, "native", int(threads), precision=precision)
    ours = tonewire_contestant(model, with_batch=True)
    print("ready", flush=True)
    for kind in map(str.strip, sys.stdin):
        print(json.dumps(time_round(model, ours, kind)), flush=True)


def started(stack, python, *arguments):
    command = [python, __file__, "contestant", *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
    assert process.stdout.readline() == "ready\n"

    def a_round(kind):
        print(kind, file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return a_round


def peer_rounds(stack, name):
    from tonewire.clients.bench.peer import peers
    from tonewire.codec.spec.registry import locate

    model = codec.load(name)
    found = stack.enter_context(peers(model, locate(name)[1], threads=1))
    return {label: partial(time_round, model, peer) for label, peer in found.items()}


def print_limits():
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "limits"), Path(__file__).with_name("limits.c")
        subprocess.run(
            ["cc", "-O3", "-march=native", "-pthread", source, "-o", program], check=True
        )
        one, four, both, *arithmetic = subprocess.check_output([program], text=True).split()
    print(f"One core reads {one} GB/s, or {four} in four runs; two read {both}.")
    if arithmetic:
        print("It does {} GMAC/s in float32, and {} in 16-bit integers.".format(*arithmetic))


def print_table(times):
    """Ours are followed by how many times as fast as the earlier release they are."""

    def figures(label):
        rounds = [times[label][kind] for kind in ROUNDS]
        return np.hstack([np.median(each, axis=0) if each else [np.nan] * 2 for each in rounds])

    kinds = ("live", f"{BATCH_STREAMS} live", f"{FILE_SECONDS} s file")
    titles = (f"{kind} {way}" for kind in kinds for way in ("encode", "decode"))
    print(f"{'ms a frame':22}", *(f"{title:>17}" for title in titles))
    for label in times:
        cells = [f"{ms:11.3f}      " for ms in figures(label)]
        if f"old {label}" in times:
            pairs = zip(figures(label), figures(f"old {label}"), strict=True)
            cells = [f"{ms:11.3f} {old / ms:4.2f}x" for ms, old in pairs]
        print(f"{label:22}", *cells)


def main(old_python, name, *settings):
    from tonewire.clients.cli.bench import processor
    from tonewire.codec.engine.library import instruction_set

    times = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        rounds = {}
        for setting in settings:
            if setting == "--peer":
                rounds |= peer_rounds(stack, name)
                continue
            rounds[f"old {setting}"] = started(stack, old_python, name, *setting.split(":"))
            rounds[setting] = started(stack, sys.executable, name, *setting.split(":"))
        for kind, count in ROUNDS.items():
            for _ in range(count):
                for label, a_round in rounds.items():
                    times[label][kind] += a_round(kind)
    print(f"{name} on {processor()}, {instruction_set()}")
    print_table(times)
    print_limits()


if __name__ == "__main__":
    if sys.argv[1] == "contestant":
        contestant(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
