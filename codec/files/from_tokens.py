"""A speech model's tokens to a file of codes."""

from collections.abc import Iterator
from pathlib import Path

from numpy.typing import ArrayLike

from ..arrays import Codes, as_frames, check_range, from_levels
from ..model import Model
from ..system.paths import PIPE, PathLike
from .encode import entropy_prior
from .formats.array_file import header_for, samples_in
from .formats.code_files import code_format, write_codes


def save_codes(
    model: Model,
    codes: ArrayLike | Iterator[ArrayLike],
    target: PathLike,
    *,
    codebooks: int,
    entropy: bool = False,
    format: str | None = None,
    force: bool = False,
) -> None:
    """Store codes that no recording is behind. The output appears whole or not at all.

    Args:
        model: The codec whose codes they are. The file names it.
        codes: Integers [frames, codebooks], or an iterator of such pieces, as a generator is.
        target: A `.twr`, `.npy`, `.jsonl` or `.parquet` file, or `-`.
        codebooks: The codes in each frame. Any other shape is refused, a transposed one included.
        entropy, format, force: As for `encode_file`.

    Raises:
        FileError: `target` exists, or cannot be written.
        InputError: The codes have another shape, or hold an id outside the codebook.

    Example:
        save_codes(model, (tokens[0].T for tokens in generate(text)), "reply.twr", codebooks=8)
    """
    target = Path(target)
    format = code_format(target, format)
    header = header_for(model, check_range("codebooks", codebooks, 1, model.codebooks))
    prior = entropy_prior(model, format, codebooks) if entropy else None
    frames = 0

    def pieces() -> Iterator[Codes]:
        nonlocal frames
        for piece in codes if isinstance(codes, Iterator) else [codes]:
            # A copy, since the writer may hold it while the model fills the same buffer again.
            rows = from_levels(piece, model.config.level_codes)
            checked = as_frames(rows, codebooks, model.codebook_size).copy()
            frames += len(checked)
            yield checked

    def samples() -> int:
        return samples_in(model, frames)

    write_codes(target, format, header, pieces(), samples, PIPE, prior, force=force)
