"""The half of `bench` that times the model alone."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ...codec import Model
from ...codec.backends import BACKENDS
from ...codec.spec.registry import locate
from .console import print_table
from .options import ModelOptions

_OURS = "tonewire"
_COLUMNS = {
    "p50": "frame p50 ms",
    "p95": "p95",
    "p99": "p99",
    "file_times_real_time": "14 s file, x real time",
    "batch_ms": "in a batch of 16, ms",
}


def measure(model: Model, runtime: ModelOptions, with_peers: bool) -> dict[str, Any]:
    """Peers are slow to time, so a run with them also covers the backend's other precisions."""
    from ..bench import local, peer

    threads = runtime.threads or 1
    stream_mb = local.stream_megabytes(model)  # first, while no memory lies free
    batches = model.backend.batch_streams > 1
    contestants = {_OURS: local.tonewire_contestant(model, with_batch=batches)}
    with ExitStack() as stack:
        if with_peers:
            spec = runtime.spec(model)
            found = stack.enter_context(peer.peers(model, locate(spec)[1], threads))
            for precision in BACKENDS[model.backend.name]:
                if precision != runtime.precision:
                    other = replace(runtime, model=spec, threads=threads, precision=precision)
                    contestants[f"{_OURS}, {precision}"] = local.tonewire_contestant(
                        other.load(or_mini=False), with_batch=False
                    )
            contestants |= found
        speed = local.time_contestants(model, contestants)
    return {
        "threads": threads,
        "isa": getattr(model.backend, "isa", None),
        "stream_mb": stream_mb,
        "speed": speed,
        "entropy": model.prior and local.time_entropy(model),
    }


def print_measurements(report: dict[str, Any]) -> None:
    speed = report["speed"]
    isa = f" with {report['isa']}" if report["isa"] else ""
    print(f"Encode plus decode on {report['threads']} thread(s){isa}, windows full:")
    columns = [key for key in _COLUMNS if key in speed[_OURS]]
    rows = [[name, *(row.get(key, "") for key in columns)] for name, row in speed.items()]
    print_table([["", *(_COLUMNS[key] for key in columns)], *rows])
    peers = [row for name, row in speed.items() if not name.startswith(_OURS)]
    for name, row in speed.items():
        if peers and name.startswith(_OURS):
            print(f"{name}, against the fastest peer: {', '.join(_ratios(row, peers))}.")
    if entropy := report["entropy"]:
        print(
            "Entropy coding, a frame: {encode_ms} ms to code, {decode_ms} to read.".format(
                **entropy
            )
        )
    if report["stream_mb"] is not None:
        print(f"Each further stream, both directions: {report['stream_mb']} MB.")


def _ratios(ours: dict[str, float], peers: list[dict[str, float]]) -> list[str]:
    def theirs(key: str) -> list[float]:
        return [row[key] for row in peers if key in row]

    file = "file_times_real_time"
    ratios = [
        f"{min(theirs('p50')) / ours['p50']:.2f}x on a frame",
        f"{ours[file] / max(theirs(file)):.2f}x on the file",
    ]
    if "batch_ms" in ours and theirs("batch_ms"):
        ratios.append(f"{min(theirs('batch_ms')) / ours['batch_ms']:.2f}x in a batch")
    return ratios
