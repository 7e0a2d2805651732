"""Prints the calls of docs/measurements.md: two callers who both talk, one across a shaped line.

sudo PYTHONPATH=tests/support python benchmarks/thin_line [CASE ...]
"""

import argparse
import itertools
import json
import math
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from caller import JOIN_SECONDS, RATE, sleep_until
from lines import CLEAN, OUTAGE, Shape, score_pieces
from network import Namespace, Wire
from opus import call_with_opus

from tonewire.assets import SPEECH_CLIP
from tonewire.codec.files import read_audio

TURN_SECONDS = 10
PAUSE_SECONDS = (0.2, 1.5, 0, 0.5, 2.5, 0)  # between readings of the clip
THIN = Shape(kbit=8, delay=0.1)
LOSSY = Shape(kbit=16, delay=0.15, loss=0.2)
FOUR = Shape(kbit=4, delay=0.1)
THREE = Shape(kbit=3, delay=0.1)
TWO = Shape(kbit=2, delay=0.1)
BURSTY = Shape(kbit=16, delay=0.15, loss=0.3, burst=4)
MOBILE = Shape(kbit=1000, delay=0.03)


@dataclass(frozen=True)
class Case:
    shape: Shape
    line: float | None = None
    """What the far caller is told."""
    turns: bool = False
    """The line is clean for the first 10 s, which are not scored."""
    passes_udp: bool = True
    moves: bool = False
    is_opus: bool = False
    is_silent: bool = False
    later: dict = field(default_factory=dict)

    @property
    def shapes(self):
        first = {-math.inf: CLEAN, TURN_SECONDS: self.shape} if self.turns else {}
        return (first or {-math.inf: self.shape}) | self.later

    @property
    def scored_from(self):
        return max(0, *self.shapes, TURN_SECONDS * self.moves)


CASES = {
    "clean": Case(CLEAN),
    "8": Case(THIN),
    "8-turns": Case(THIN, turns=True),
    "lossy": Case(LOSSY),
    "lossy-turns": Case(LOSSY, turns=True),
    "4-told": Case(FOUR, line=4),
    "4-told-turns": Case(FOUR, line=4, turns=True),
    "3-told": Case(THREE, line=3),
    "3-told-turns": Case(THREE, line=3, turns=True),
    "2-told-turns": Case(TWO, line=2, turns=True),
    "bursts-turns": Case(BURSTY, turns=True),
    "4": Case(FOUR),
    "8-no-udp": Case(THIN, passes_udp=False),
    "4-told-no-udp": Case(FOUR, line=4, passes_udp=False),
    "outage": Case(MOBILE, later={TURN_SECONDS: OUTAGE, TURN_SECONDS + 10: MOBILE}),
    "moves": Case(MOBILE, moves=True),
    "silent": Case(CLEAN, is_silent=True),
    "opus-clean": Case(CLEAN, is_opus=True),
    "opus-8": Case(THIN, is_opus=True),
    "opus-lossy": Case(LOSSY, is_opus=True),
    "opus-4": Case(FOUR, is_opus=True),
}


def speech(files, seconds):
    clips = itertools.cycle(read_audio(file)[0].mean(axis=1) for file in files)
    said = np.zeros(RATE, np.float32)
    for clip, pause in zip(clips, itertools.cycle(PAUSE_SECONDS)):
        if len(said) >= seconds * RATE:
            break
        said = np.concatenate([said, clip, np.zeros(round(pause * RATE), np.float32)])
    return said[: round(seconds * RATE)]


def call(hub, wire, name, case, said, zero, folder):
    """What the near caller and the far one heard, and a note."""
    np.save(folder / f"{name}.npy", said)
    ends = {"near": (hub, "127.0.0.1", None), "far": (wire.far, wire.hub_address, case.line)}
    processes = []
    for end, (machine, host, line) in ends.items():
        arguments = {
            "url": f"{host}:8765",
            "settings": {"room": name, "transport": "auto", "line": line},
            "zero": zero,
            "said_file": str(folder / f"{name}.npy"),
            "heard_file": str(folder / f"{name}-{end}.npz"),
        }
        command = [sys.executable, Path(__file__).with_name("caller.py"), json.dumps(arguments)]
        processes.append(machine.call(subprocess.Popen, command))
    if case.moves:
        sleep_until(zero + TURN_SECONDS)
        wire.move()
    if any([process.wait() for process in processes]):  # noqa: C419 - wait for both
        raise SystemExit(f"a caller failed in the case {name}")
    near, far = (np.load(folder / f"{name}-{end}.npz") for end in ends)
    carried = sum(size for line in (wire.up, wire.down) for _, size in line.sent)
    note = f"counted {far['counted'].sum() / carried:.2f} of its bytes; left {near['left']} times"
    return [near["heard"], far["heard"]], note


def run(hub, number, name, said, zero, folder, seed):
    case = CASES[name]
    wire = Wire(hub, number, case.shapes, seed + number, zero, case.passes_udp)
    if case.is_opus:
        return wire, [call_with_opus(hub, wire, said, zero)], ""
    return wire, *call(hub, wire, name, case, said * (not case.is_silent), zero, folder)


def report(name, said, wire, heard, note):
    case = CASES[name]
    span = (max(case.scored_from, 3), len(said) / RATE)
    figures = [f"{name:14} {wire.up.kbit(*span):4.1f}, {wire.down.kbit(*span):4.1f} kbit/s"]
    for way, audio in zip(("up", "down"), [] if case.is_silent else heard, strict=False):
        delays, scores = score_pieces(said, audio, case.scored_from)
        median, worst = 1000 * np.percentile(delays, [50, 95])
        figures.append(f"{way} {median:4.0f} ms (p95 {worst:4.0f}), STOI {scores.mean():.3f}")
    print(" | ".join([*figures, note]), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--together", type=int, default=5, help="cases that run side by side")
    parser.add_argument("--speech", nargs="+", default=[SPEECH_CLIP], help="16 kHz recordings")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    said = speech(options.speech, options.seconds)
    hub = Namespace()
    serve = "-m tonewire.clients.cli serve --model mini --host 0.0.0.0 --allow-no-token"
    command = [sys.executable, *serve.split(), "--max-streams", "1"]
    server = hub.call(subprocess.Popen, command, stderr=subprocess.PIPE)
    if not any(line.startswith(b"serving") for line in server.stderr):
        raise SystemExit("the server did not start")
    numbered = list(enumerate(options.cases))
    print("Delay is from mouth to ear. Take the clean line's from it to get what a line adds.")
    try:
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(numbered)) as pool:
            while batch := numbered[: options.together]:
                del numbered[: options.together]
                zero = time.monotonic() + JOIN_SECONDS + 4 + len(batch)
                shared = (said, zero, Path(folder), options.seed)
                jobs = [pool.submit(run, hub, number, name, *shared) for number, name in batch]
                results = [job.result() for job in jobs]  # scoring must not disturb a call
                for (_, name), result in zip(batch, results, strict=True):
                    report(name, said, *result)
    finally:
        server.kill()


if __name__ == "__main__":
    main()
