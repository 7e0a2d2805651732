"""Latency against the number of streams, and where the time goes."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from .load import LIMIT_MS, Report


def draw(reports: Sequence[Report]) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    tails, parts = figure.subplots(1, 2)
    counts = [report["streams"] for report in reports]
    for percentile in ("p50", "p95", "p99"):
        tails.plot(
            counts, [report["reply"][percentile] for report in reports], "o-", label=percentile
        )
    tails.axhline(LIMIT_MS, color="grey", linestyle="--", label="one frame")
    tails.set(
        title="Last needed sample sent to audio back", xlabel="streams", ylabel="ms", yscale="log"
    )
    tails.yaxis.set_major_formatter("{x:g}")

    shown = [report for report in reports if report["keeps_up"]] or reports
    floor = [0.0] * len(shown)
    for part in ("compute", "queue", "transport"):
        heights = [report[part]["p50"] for report in shown]
        parts.bar([str(report["streams"]) for report in shown], heights, bottom=floor, label=part)
        floor = [low + height for low, height in zip(floor, heights, strict=True)]
    parts.set(title="Its parts (medians)", xlabel="streams", ylabel="ms")
    for axes in (tails, parts):
        axes.legend()
    return figure
