"""Files as a release wrote them. They must open for ever, so never regenerate them."""

import io

import numpy as np
import pytest

from helpers import ROOT
from tonewire.codec import files
from tonewire.codec.bitstream import twr

GOLDEN = ROOT / "tests" / "golden"
CODES = (np.arange(10 * 3).reshape(10, 3) * 337) % 1024


def test_version_1_is_read_and_written_to_the_byte():
    data = (GOLDEN / "v1-three-blocks.twr").read_bytes()
    reader = twr.Reader(io.BytesIO(data).read)
    blocks = list(reader)
    assert reader.header == twr.Header("é", "0123456789abcdef", 3, 44100, 2, 16000, 1280, 352)
    assert reader.samples == 33_333
    np.testing.assert_array_equal(np.concatenate(blocks), CODES)

    writer = twr.Writer((again := io.BytesIO()).write, reader.header)
    for block in blocks:
        writer.block(block)
    writer.end(reader.samples)
    assert again.getvalue() == data


@pytest.mark.parametrize(
    ("name", "samples"), [("v1-empty.twr", 0), ("v1-nano-formula.twr", 10_000)]
)
def test_a_golden_file_still_finds_its_model_and_decodes(nano, tmp_path, name, samples):
    files.decode_file(GOLDEN / name, tmp_path / "a.wav", nano)
    audio, rate = files.read_audio(tmp_path / "a.wav")
    assert (audio.shape, rate) == ((samples, 2), 48000)
    codes = np.load(ROOT / "tests" / "conformance" / "nano-vectors.npz")["short_codes"].T
    np.testing.assert_allclose(audio, nano.decode(codes)[:samples], atol=1e-4)
