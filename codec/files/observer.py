"""How file operations tell their caller what is going on."""

from pathlib import Path


class Observer:
    """Ignores everything; override what you want. Calls may come from several threads.

    An exception from `progress` abandons that file, leaving no output.
    """

    def note(self, text: str) -> None:
        """Something was lost on purpose, such as a channel or a damaged block."""

    def progress(self, source: Path, seconds: float, total_seconds: float | None) -> None:
        """This much of `source` is done."""
