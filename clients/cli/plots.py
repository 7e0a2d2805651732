"""The `--plot` option."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...codec import FileError
from ...codec.errors import require_extra
from ...codec.system.paths import PIPE, check_target, open_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Plot = Annotated[Path | None, Option(help="Draw the results into this .png, .svg or .pdf.")]


def check_plot(path: Path | None, force: bool) -> None:
    if path:
        require_extra("eval", "--plot", "matplotlib")
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise FileError(f"{path}: a plot is written as .png, .svg or .pdf")
        check_target(path, PIPE, force)


def save_plot(figure: "Figure", path: Path) -> None:
    with open_output(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=100)
