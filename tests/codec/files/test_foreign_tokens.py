"""Codes as other programs save them."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from safetensors.numpy import save_file

from file_helpers import in_own_folder, noting  # noqa: F401
from tonewire import codec
from tonewire.codec import files

CODES = np.random.default_rng(0).integers(0, 1024, (25, 8))
SAVERS = {
    "npy": np.save,
    "npz": lambda name, array: np.savez_compressed(name, array, lengths=[25]),
    "safetensors": lambda name, array: save_file({"x": array.copy(), "y": np.ones((2, 2))}, name),
}


def as_read(name, **options):
    files.decode_file(name, "read.npy", force=True, **options)
    return np.load("read.npy")


@pytest.mark.parametrize("suffix", SAVERS)
@pytest.mark.parametrize("dtype", ["i2", "u2", "i8"])
def test_any_order_of_the_axes_gives_the_same_sound(mini, suffix, dtype):
    expected = mini.decode(CODES)
    for array in (CODES, CODES.T.copy(), CODES.T[None], CODES[None], CODES.T[:, None]):
        SAVERS[suffix](f"a.{suffix}", array.astype(dtype))
        files.decode_file(f"a.{suffix}", "a.wav", mini, force=True)
        np.testing.assert_allclose(files.read_audio("a.wav")[0], expected.clip(-1, 1), atol=1e-4)


def test_where_the_axes_are_in_doubt_the_user_says(mini):
    np.save("a.npy", CODES[:12].T)
    with pytest.raises(codec.FormatError, match=r"\[8, 12\].*--codebooks 8 or --codebooks 12"):
        files.decode_file("a.npy", "a.wav", mini)
    files.decode_file("a.npy", "a.wav", mini, codebooks=8)
    assert soundfile.info("a.wav").duration == 0.96
    np.testing.assert_array_equal(as_read("a.npy", codebooks=8), CODES[:12])
    with pytest.raises(codec.FormatError, match=r"no axis .* can be 4 codebooks"):
        as_read("a.npy", codebooks=4)
    np.save("a.npy", CODES[:8].T)
    with pytest.raises(codec.FormatError, match=r"save it as \[1, codebooks, frames\]"):
        as_read("a.npy", codebooks=8)
    np.save("a.npy", CODES[:8].T[None])
    np.testing.assert_array_equal(as_read("a.npy"), CODES[:8])


def test_25_frames_could_be_the_codebooks_of_a_model_with_32(small_mimi):
    np.save("a.npy", CODES.T.astype("i2", order="C"))
    with pytest.raises(codec.FormatError, match="--codebooks 8 or --codebooks 25"):
        files.decode_file("a.npy", "a.wav", codec.load(small_mimi, threads=1))


def test_tokens_that_name_no_model_are_not_given_to_the_default_one(mini, monkeypatch):
    monkeypatch.setattr("tonewire.codec.files.model_lookup.load", lambda *_: mini)
    np.save("a.npy", CODES)
    with pytest.raises(codec.ModelError, match="records no model, so name it with --model"):
        files.decode_file("a.npy", "a.wav")
    monkeypatch.setenv("TONEWIRE_MODEL", "mini")
    files.decode_file("a.npy", "a.wav")


def test_a_row_with_its_codebooks_first(mini):
    Path("a.jsonl").write_text(json.dumps({"audio_codes": CODES.T.tolist()}))
    files.decode_file("a.jsonl", "a.wav", mini)
    assert soundfile.info("a.wav").duration == 2


def test_what_is_not_one_recordings_codes_is_refused_by_its_cause():
    np.save("batch.npy", np.stack([CODES.T] * 2))
    np.savez("two.npz", left=CODES, right=CODES)
    np.savez("objects.npz", codes=np.array([[{}]]))
    with zipfile.ZipFile("torch.pt", "w") as archive:
        archive.writestr("torch/data.pkl", b"")
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("codes.npy", b"")
        archive.filelist[0].file_size = 1 << 30
    save_file({"codes": CODES}, "cut.safetensors")
    Path("cut.safetensors").write_bytes(Path("cut.safetensors").read_bytes()[:-1])
    for name, cause in {
        "batch.npy": "not that of one recording",
        "two.npz": "could be any of .*left.*right",
        "objects.npz": "not a whole .npy array of numbers",
        "torch.pt": "is a pickle",
        "huge.npz": "more than 256 MiB",
        "cut.safetensors": "not a whole",
    }.items():
        with pytest.raises(codec.FormatError, match=f"{name}: .*{cause}"):
            as_read(name)


@pytest.mark.parametrize("step", [3, 3700])
def test_moshis_text_row_is_named(mini, step):
    text = np.full(len(CODES), 3)
    text[::5] = 260 + step * np.arange(5)
    np.save("a.npy", np.vstack([text, CODES.T])[None])
    with pytest.raises(codec.FormatError, match="text row"):
        files.decode_file("a.npy", "a.wav", mini)
    np.save("a.npy", np.vstack([CODES[:, 7], CODES.T])[None])
    assert as_read("a.npy").shape == (25, 9)


def test_csms_end_frames_are_no_sound(mini):
    np.save("a.npy", np.pad(CODES.T, ((0, 0), (0, 12)))[None])
    files.decode_file("a.npy", "a.wav", mini, observer=noting(notes := []))
    assert soundfile.info("a.wav").duration == 2
    assert "12 frames of zeros" in notes[0]
    np.save("ours.npy", np.pad(CODES, ((0, 12), (0, 0))).astype("<i2"))
    assert len(as_read("ours.npy")) == 37


def test_csms_short_batch_with_its_codebooks_last_is_not_transposed():
    codes = np.random.default_rng(0).integers(0, 2048, (1, 12, 32))
    np.save("a.npy", codes)
    with pytest.raises(codec.FormatError, match="--codebooks 12 or --codebooks 32"):
        as_read("a.npy")
    np.testing.assert_array_equal(as_read("a.npy", codebooks=32), codes[0])
