"""What a `.twr` file says of itself."""

from dataclasses import dataclass
from pathlib import Path

from ..bitstream.twr import VERSION, Header, Loss, Reader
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
    """Read and verify a whole `.twr` file. This needs no model."""
    with open_input(Path(source)) as file:
        reader = Reader(file.read1, salvage=True)
        losses = [item for item in reader if isinstance(item, Loss)]
    return FileInfo(
        VERSION, reader.header, reader.frames, reader.samples, reader.bytes_read, losses
    )


def describe_loss(header: Header, loss: Loss) -> str:
    start = header.seconds(loss.first_frame)
    if loss.frames is None:
        return f"anything after {start:.2f} s is lost ({loss.cause})"
    if loss.frames == 0:
        return f"no audio is lost at {start:.2f} s ({loss.cause})"
    return f"{start:.2f} to {start + header.seconds(loss.frames):.2f} s is lost ({loss.cause})"
