"""What a user can say about a corpus whose files leave room for doubt."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from ....errors import FormatError, InputError
from ....system.paths import PathLike

AUDIO_ONLY = "audio"
"""As a layout: each audio file by itself, whatever else there is."""
OTHER_READERS = (
    "for a public corpus in a layout of its own, run `lhotse prepare`, and encode its manifests"
)


class AmbiguousError(FormatError):
    """A list that can be read in more than one way. The message names the option to say which."""


@dataclass(frozen=True)
class ListOptions:
    layout: str | None = None  # a key of `LAYOUTS`, or `AUDIO_ONLY`
    audio_column: str | None = None
    audio_root: PathLike | None = None  # what paths start from
    columns: Sequence[str] | None = None  # of a list with no header
    quoting: str | None = None  # `csv` if quotes enclose cells, or `none` if they are text
    times: str | None = None  # the unit of start and end columns, or `none` if they cut nothing
    first_channel: int | str | None = None  # what a column of channels counts from, or `none`

    def __post_init__(self) -> None:
        check_choice("quoting", self.quoting, ("csv", "none"))
        check_choice("times", self.times, ("seconds", "ms", "samples", "none"))
        check_choice("first channel", self.first_channel, ("0", "1", "none"))

    def refuse_without_lists(self) -> None:
        for name in (field.name for field in fields(self)):
            if getattr(self, name) not in (None, AUDIO_ONLY):
                flags = f"options such as --{name.replace('_', '-')}"
                raise InputError(f"{flags} are for tables and lists, and none was found")


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value is not None and str(value) not in choices:
        raise InputError(f"the {name} must be one of {', '.join(choices)}, not {value!r}")
