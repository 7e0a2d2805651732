"""A program that is packed for this CPU runs in place, from read-only memory."""

import mmap

import numpy as np
import pytest

from tonewire import codec
from tonewire.codec.engine import library
from tonewire.codec.engine.model import DECODE, ENCODE, EngineModel
from tonewire.codec.engine.program import build_program

pytestmark = pytest.mark.skipif(library.find() is None, reason="the engine was not built")


def program_of(model, precision="compact"):
    return build_program(model.checkpoint, precision, ("encoder", "decoder"))


def round_trip(engine, speech):
    audio = speech[None, 8000 : 8000 + 4 * engine.info.frame_samples].reshape(1, -1, 1)
    latent, codes = engine.encode([engine.new_stream(ENCODE)], audio, 3)
    trust = np.ones(codes.shape)
    return latent, codes, engine.decode([engine.new_stream(DECODE)], codes, trust, to_samples=True)


@pytest.mark.parametrize("precision", ["fp32", "compact", "int8"])
@pytest.mark.parametrize("folder", ["small_mimi", None])
def test_a_mapped_file_gives_the_same_bits(request, tmp_path, speech, folder, precision):
    model = codec.load(request.getfixturevalue(folder) if folder else "mini")
    program, isa = program_of(model, precision), library.instruction_set()
    library.pack(program, isa).tofile(tmp_path / "packed")
    mapped = EngineModel(np.memmap(tmp_path / "packed", mode="r"), isa)
    expected = round_trip(EngineModel(program, isa), speech)
    np.testing.assert_equal(round_trip(mapped, speech), expected)


def test_its_weights_are_not_copied(mini, speech):
    isa = library.instruction_set()
    packed = library.pack(program_of(mini), isa)
    engine = EngineModel(packed, isa)
    assert round_trip(engine, speech)[0].any()
    packed[:] = 0
    assert not round_trip(engine, speech)[0].any()


def test_it_is_refused_if_cut_or_grown_or_misaligned_or_for_another_cpu(mini):
    isa = library.instruction_set()
    packed = library.pack(program_of(mini), isa)
    room = np.frombuffer(mmap.mmap(-1, len(packed) + 64), np.uint8)
    renamed = packed.tobytes().replace(isa.encode(), b"x" * len(isa), 1)
    for content, start, length in (
        (packed, 0, len(packed) - 64),
        (packed, 0, len(packed) + 64),
        (packed, 16, len(packed)),
        (np.frombuffer(renamed, np.uint8), 0, len(packed)),
    ):
        room[start : start + len(packed)] = content
        with pytest.raises(codec.BackendError, match="damaged"):
            EngineModel(room[start : start + length], isa)
