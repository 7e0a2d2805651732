"""Loads `tonewire serve` with its default settings, beside an earlier release.

    python benchmarks/server_speed.py limit OLD_PYTHON MODEL       the replies at the default limit
    python benchmarks/server_speed.py fairness OLD_PYTHON MODEL    a live stream beside greedy ones
    python benchmarks/server_speed.py capacity OLD_PYTHON MODEL LOW HIGH

`capacity` bisects for the most streams that are in time, from LOW up to HIGH. OLD_PYTHON is that of
an environment with the earlier release.
"""

import asyncio
import multiprocessing
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import product

import numpy as np

from tonewire.clients.bench.load import LIMIT_MS, Load
from tonewire.clients.bench.probe import Target, framed
from tonewire.codec.wire import Packet, StreamConfig

SECONDS = {"mini": 5}
FULL_CACHE_SECONDS = 14  # the other models' fill after 10
FAIRNESS_SECONDS = 6
GREEDY_STREAMS = 12
GREEDY_RATES = (48_000, 176_399)


@contextmanager
def serving(python, model, *options):
    """Yields the server's address, and its limit on streams."""
    command = [
        python,
        "-m",
        "tonewire.clients.cli",
        "serve",
        f"--model={model}",
        "--host=127.0.0.1",
    ]
    command += ["--port=0", "--drain-timeout=0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("serving "))
            yield line.split()[-1], int(re.search(r"at most (\d+) stream", line)[1])
        finally:
            process.kill()


def holds(label, url, model, streams):
    report = Load(Target(url)).streams(streams, SECONDS.get(model, FULL_CACHE_SECONDS))
    reply = report["reply"]
    print(f"{label}: {streams} streams: p50 {reply['p50']}, p99 {reply['p99']} ms", flush=True)
    return report["keeps_up"]


def limit(pythons, model):
    for label, python in pythons.items():
        with serving(python, model) as (url, streams):
            holds(label, url, model, streams)


def capacity(pythons, model, low, high):
    """The releases take turns, so that a machine's changing load falls on both alike."""
    bounds = {label: [int(low), int(high)] for label in pythons}
    while any(bad - good > max(good // 25, 1) for good, bad in bounds.values()):
        for label, python in pythons.items():
            streams = sum(bounds[label]) // 2
            with serving(python, model, "--max-streams=10000") as (url, _):
                bounds[label][not holds(label, url, model, streams)] = streams
    for label, (good, bad) in bounds.items():
        print(f"{label}: the p99 passes {LIMIT_MS} ms between {good} streams and {bad}")


def be_greedy(url, rate, have_begun):
    async def run():
        config = StreamConfig(mode="decode", sample_rate=rate, channels=1)
        probes = [await Target(url).open(config) for _ in range(GREEDY_STREAMS)]
        for probe in probes:
            codes = np.ones((20_000, 16), np.int64)
            probe.write(framed(Packet(0, codes, probe.ready.result().code_bits).to_bytes()))
        have_begun.set()
        await asyncio.Event().wait()

    asyncio.run(run())


def fairness(pythons, model):
    context = multiprocessing.get_context("spawn")
    for (label, python), rate in product(pythons.items(), GREEDY_RATES):
        with serving(python, model, f"--max-streams={GREEDY_STREAMS + 1}") as (url, _):
            have_begun = context.Event()
            greedy = context.Process(target=be_greedy, args=(url, rate, have_begun), daemon=True)
            greedy.start()
            assert have_begun.wait(30)
            time.sleep(0.2)
            reply = Load(Target(url)).streams(1, FAIRNESS_SECONDS)["reply"]
            greedy.kill()
        beside = f"{GREEDY_STREAMS} greedy decoders at {rate} Hz"
        print(f"{label}: beside {beside}: p50 {reply['p50']}, p95 {reply['p95']} ms", flush=True)


if __name__ == "__main__":
    trial = {"capacity": capacity, "limit": limit, "fairness": fairness}[sys.argv[1]]
    trial({"this": sys.executable, "earlier": sys.argv[2]}, *sys.argv[3:])
