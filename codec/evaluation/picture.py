"""Quality against bitrate, above one clip's spectrograms before and after."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from ..arrays import Floats
from .report import Result
from .scores import RATE

_TITLES = {"pesq": "PESQ-WB", "stoi": "STOI", "dnsmos": "DNSMOS P.808"}
_SHOWN_SECONDS = 4


def draw(results: Sequence[Result], before: Floats, after: Floats, label: str) -> Figure:
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    clean = [result for result in results if result.condition == "clean"]
    for axes, (measure, title) in zip(top.subplots(1, 3), _TITLES.items(), strict=True):
        for codec in dict.fromkeys(result.codec for result in clean):
            points = [(r.bitrate / 1000, getattr(r, measure)) for r in clean if r.codec == codec]
            axes.plot(*zip(*points, strict=True), "o-", label=codec)
        axes.set(title=title, xlabel="kbit/s", xscale="log")
        axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    for text in top.axes[0].legend().get_texts():
        text.set_parse_math(False)

    pair = zip(
        bottom.subplots(1, 2, sharey=True), (before, after), ("Original", label), strict=True
    )
    for axes, audio, title in pair:
        shown = audio[: _SHOWN_SECONDS * RATE] + 1e-7
        axes.specgram(shown, NFFT=512, Fs=RATE, noverlap=432, vmin=-115, vmax=-35, cmap="magma")
        axes.set_title(title, parse_math=False)
        axes.set_xlabel("seconds")
    bottom.axes[0].set_ylabel("Hz")
    return figure
