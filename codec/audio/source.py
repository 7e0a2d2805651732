"""A recording that is being read, whatever its format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..arrays import Floats
from ..errors import FormatError
from .tags import Metadata

Note = Callable[[str], None]
"""Takes one line about audio that is missing, damaged or left out."""


class AudioWarning(UserWarning):
    """A note about a recording, where the caller gave no function to take it."""


@dataclass(frozen=True)
class AudioSource:
    sample_rate: int
    channels: int
    samples: int | None
    """The expected length, for showing progress. The blocks are what counts."""
    blocks: Iterator[Floats]
    """[samples, channels]. From a pipe, each comes as soon as it can."""
    layout: tuple[str, ...] = ()
    """Each channel's loudspeaker (`FL`, `FR`, `FC`, `LFE`, ...), where the file says."""
    first_sample: int = 0
    """Where in the recording the blocks begin."""
    metadata: Metadata = Metadata()  # noqa: RUF009 (it is immutable)


def cut_short(stated_seconds: float, found_seconds: float) -> str:
    return (
        f"the file is cut short: it ends at {found_seconds:.2f} s "
        f"of the {stated_seconds:.2f} s that its header states"
    )


def joined_on(seconds: float) -> FormatError:
    """For a second file that cannot be read with the first. Going on would lose all of it."""
    return FormatError(
        f"another file is joined on at {seconds:.2f} s, and cannot be read with the first; "
        "give them as separate files"
    )
