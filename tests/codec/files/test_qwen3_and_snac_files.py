"""Files and corpora with a model of another frame, or with a look-ahead."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from safetensors.numpy import save_file

from file_helpers import in_own_folder  # noqa: F401
from tonewire import codec
from tonewire.codec import files


@pytest.fixture(scope="module", params=["qwen3", "snac"])
def model(request, seeded):
    return codec.load(seeded(request.param), threads=1)


@pytest.mark.parametrize("suffix", ["twr", "npy", "parquet"])
def test_a_recording_comes_back_at_its_length(model, speech, suffix):
    soundfile.write("a.wav", clip := speech[8000:15001], 24000, "FLOAT")
    files.encode_file(model, "a.wav", f"a.{suffix}")
    files.decode_file(f"a.{suffix}", "b.wav", model)
    expected = model.decode(model.encode(clip))
    np.testing.assert_allclose(files.read_audio("b.wav")[0], expected[: len(clip)], atol=1e-4)


def test_each_clip_of_a_corpus_gets_the_codes_that_it_gets_alone(model, speech):
    Path("corpus").mkdir()
    clips = {f"{samples}.wav": speech[8000:][:samples] for samples in (100, 2048, 5000, 14000)}
    for name, clip in clips.items():
        soundfile.write(f"corpus/{name}", clip, 24000, "FLOAT")
    list(files.encode_files(model, ["corpus"], "tokens.jsonl"))
    for row in map(json.loads, Path("tokens.jsonl").read_text().splitlines()):
        assert row["audio_codes"] == model.encode(clips.pop(Path(row["audio"]).name)).tolist()
    assert not clips


@pytest.mark.parametrize("frames", [1, 7, 9])
def test_snacs_three_arrays_in_any_file(seeded, frames):
    snac = codec.load(seeded("snac"))
    codes = np.random.default_rng(0).integers(4096, size=(frames, 7))
    levels = [part.reshape(1, -1).copy() for part in np.split(codes, [1, 3], axis=1)]
    np.savez("a.npz", *levels)
    save_file(dict(zip(("coarse", "middle", "fine"), levels, strict=True)), "a.safetensors")
    Path("a.jsonl").write_text(json.dumps({"audio_codes": [x[0].tolist() for x in levels]}))
    files.save_codes(snac, levels, "a.twr", codebooks=7)
    for name in ("a.npz", "a.safetensors", "a.jsonl", "a.twr"):
        files.decode_file(name, "a.wav", snac, force=True)
        np.testing.assert_allclose(files.read_audio("a.wav")[0], snac.decode(codes), atol=1e-4)


def test_snacs_three_arrays_in_a_table_of_several_rows():
    row = json.dumps({"audio_codes": [[1], [2, 3], [4, 5, 6, 7]]})
    Path("a.jsonl").write_text(f"{row}\n{row}\n")
    outcomes = files.decode_files(["a.jsonl"], "out", format="npy")
    assert [np.load(each.target).tolist() for each in outcomes] == [[[1, 2, 3, 4, 5, 6, 7]]] * 2
