"""What a `.twr` file says of itself."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..bitstream.twr import JOINED, Header, Loss, Reader
from ..system.paths import PathLike, open_input


@dataclass(frozen=True)
class FileInfo:
    version: int
    header: Header
    frames: int
    samples: int | None
    """None if the end is lost."""
    size_bytes: int
    losses: list[Loss]
    """Empty if the file is whole."""

    @property
    def seconds(self) -> float:
        if self.samples is None:
            return self.header.seconds(self.frames)
        return self.samples / self.header.sample_rate

    @property
    def bitrate(self) -> float | None:
        """Bits a second, container included."""
        return 8 * self.size_bytes / self.seconds if self.seconds else None


def file_info(source: PathLike) -> FileInfo:
    """Read and verify a whole `.twr` file. This needs no model.

    Damage is no error here: it is listed in `losses`, and so is a file that is joined on.

    Raises:
        FileError: `source` cannot be read.
        FormatError: It is not a `.twr` file, or its header is damaged.

    Example:
        assert not file_info("talk.twr").losses
    """
    with open_input(Path(source)) as file:
        reader = Reader(file.read1, salvage=True)
        losses = [item for item in reader if isinstance(item, Loss)]
        info = FileInfo(reader.version, reader.header, reader.frames, reader.samples, 0, losses)
        joined_seconds = 0.0
        while reader.next_file():
            for _ in reader:
                pass
            joined_seconds += reader.header.seconds(reader.frames)
    if losses and losses[-1].cause == JOINED:
        losses[-1] = replace(losses[-1], cause=f"{JOINED}, with {joined_seconds:.1f} s more")
    return replace(info, size_bytes=reader.bytes_read)


def describe_loss(header: Header, loss: Loss, earlier_seconds: float = 0) -> str:
    """`earlier_seconds` is the length of the files that this one is joined on to."""
    start = earlier_seconds + header.seconds(loss.first_frame)
    if loss.frames is None:
        return f"anything after {start:.2f} s is lost ({loss.cause})"
    if loss.frames == 0:
        return f"at {start:.2f} s, {loss.cause}"
    return f"{start:.2f} to {start + header.seconds(loss.frames):.2f} s is lost ({loss.cause})"
