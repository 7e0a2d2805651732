"""How codes are divided into a `.twr` file's blocks, and coded in them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from ...arrays import Codes
from ...bitstream.packing import packed_size, read_codes
from ...bitstream.twr import MAX_BLOCK_FRAMES, CodedBlock, CutBlock, Header, Loss, Reader, Writer
from ...errors import FormatError, InputError
from ...prior.entropy import EntropyCoder
from ...prior.exact import Prior

_FILE_FRAMES = 125  # damage costs 10 s at most, for under 1% in size
_PIPE_FRAMES = 4

_Item = Codes | CodedBlock | Loss


def write_blocks(writer: Writer, pieces: Iterable[Codes], prior: Prior | None, live: bool) -> None:
    """With `live`, nothing waits for a block to fill, and the prior runs on through the blocks."""
    span = MAX_BLOCK_FRAMES if live else _FILE_FRAMES
    coder = None
    for block in _as_they_come(pieces) if live else _in_blocks(pieces, span):
        if prior is None:
            writer.block(block)
            continue
        restarts = coder is None or writer.frames % span == 0
        coder = EntropyCoder(prior) if coder is None or restarts else coder
        payload = coder.encode(block)
        if len(payload) < packed_size(len(block), block.shape[1], writer.header.code_bits):
            writer.block(CodedBlock(len(block), payload, restarts))
        else:
            writer.block(block)
            coder = None if restarts else coder  # a reader never saw it start


def read_blocks(
    reader: Reader, find_prior: Callable[[], Prior], first_frame: int = 0
) -> Iterator[Codes | Loss]:
    """The file's codes and losses from `first_frame` on. Little before that is entropy-decoded."""
    position, items = _seek(reader, first_frame) if first_frame else (0, iter(reader))
    for block in _entropy_decoded(items, reader.header, find_prior):
        frames = _frames_in(block)
        early = min(max(first_frame - position, 0), frames)
        position += frames
        if not isinstance(block, Loss):
            if early < frames:
                yield block[early:]
        elif not block.frames:
            yield block
        elif early < frames:
            yield Loss(block.first_frame + early, frames - early, block.cause)


def check_count(codes: Codes, codebooks: int) -> Codes:
    """For an array, which cannot hold a recorded call's changes of bitrate."""
    if codes.shape[1] != codebooks:
        raise InputError(
            f"some frames have {codes.shape[1]} codebooks, not {codebooks}; decode it to audio, "
            f"or take the first few of every frame with `encode --codebooks`"
        )
    return codes


def _seek(reader: Reader, frame: int) -> tuple[int, Iterator[_Item]]:
    """The items from the last one that `frame` can be decoded from, and where that one starts."""
    items = iter(reader)
    held: list[_Item] = []
    start = 0
    end = 0
    for item in items:
        prior_runs = bool(held) and isinstance(held[0], CodedBlock)
        if not prior_runs or (isinstance(item, CodedBlock) and item.restarts):
            held = []
            start = end
        held.append(item)
        end += _frames_in(item)
        if end > frame:
            return start, chain(held, items)
    # The file ends before `frame`. Only a fault at its very end still matters.
    return end, (item for item in held[-1:] if isinstance(item, Loss))


def _frames_in(item: _Item) -> int:
    return (item.frames or 0) if isinstance(item, CodedBlock | Loss) else len(item)


def _entropy_decoded(
    items: Iterable[_Item], header: Header, find_prior: Callable[[], Prior]
) -> Iterator[Codes | Loss]:
    def new_coder() -> EntropyCoder:
        if header.codebooks > (prior := find_prior()).config.most_codebooks:
            raise FormatError("damaged: the header has more codebooks than its prior")
        return EntropyCoder(prior)

    coder = None
    for item in items:
        if isinstance(item, CodedBlock):
            coder = new_coder() if item.restarts or coder is None else coder
            yield coder.decode(item.payload, item.frames, header.codebooks)
        elif not isinstance(item, Loss):
            if coder:
                coder.skip(item)
            yield item
        elif cut := item.remains:
            yield from _up_to_the_cut(item, cut, header, new_coder() if cut.restarts else coder)
        else:
            yield item


def _up_to_the_cut(
    loss: Loss, cut: CutBlock, header: Header, coder: EntropyCoder | None
) -> Iterator[Codes | Loss]:
    """The whole frames in what is left of a block, and then the loss of the rest."""
    if not cut.is_coded:
        frames = min(8 * len(cut.payload) // (header.codebooks * header.code_bits), cut.frames)
        codes = read_codes(cut.payload, frames, header.codebooks, header.code_bits)
    elif coder:
        codes = coder.decode_start(cut.payload, cut.frames, header.codebooks)
    else:  # an excerpt that starts here has not heard the blocks that this one goes on from
        codes = np.empty((0, header.codebooks), np.int64)
    if not len(codes):
        yield loss
        return
    end = loss.first_frame + len(codes)
    yield codes
    yield Loss(
        end,
        None,
        f"truncated: the file stops at {header.seconds(end):.2f} s, and the "
        f"{header.seconds(len(codes)):.2f} s before that are kept unchecked",
    )


def _as_they_come(pieces: Iterable[Codes]) -> Iterator[Codes]:
    """No block crosses a multiple of `_PIPE_FRAMES`, so none crosses a restart of the prior."""
    done = 0
    for codes in pieces:
        cuts = range(-done % _PIPE_FRAMES, len(codes), _PIPE_FRAMES)
        yield from filter(len, np.split(codes, cuts))
        done += len(codes)


def _in_blocks(pieces: Iterable[Codes], frames: int) -> Iterator[Codes]:
    pending = None
    for codes in pieces:
        pending = codes if pending is None else np.concatenate([pending, codes])
        while len(pending) >= frames:
            yield pending[:frames]
            pending = pending[frames:]
    if pending is not None and len(pending):
        yield pending
