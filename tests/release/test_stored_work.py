"""Tokens, resume records and training runs as the release left them on a user's disk."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers import RELEASED
from tonewire import codec
from tonewire.codec import files
from tonewire.codec.spec.checkpoint import read_checkpoint
from tonewire.codec.training import prior_run, run
from tonewire.codec.training.corpus import Corpus


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """The release ran inside this folder, so its records hold paths relative to it."""
    monkeypatch.chdir(shutil.copytree(RELEASED / "corpus", tmp_path / "corpus"))


def skipped(batch):
    outcomes = list(batch)
    assert [outcome.error for outcome in outcomes] == [None] * len(outcomes)
    return [outcome.skipped for outcome in outcomes]


def table_codes(path):
    return [json.loads(line)["audio_codes"] for line in Path(path).read_text().splitlines()]


@pytest.mark.usefixtures("corpus")
def test_tokens_decode_whole_and_are_still_what_the_audio_gives(mini):
    assert skipped(files.decode_files(["tokens.jsonl"], "from-table", mini)) == [False, False]
    lengths = sorted(len(files.read_audio(path)[0]) for path in Path("from-table").rglob("*.wav"))
    assert lengths == [3 * 1280, 4 * 1280]
    files.decode_file("npy/a.npy", "a.wav", mini)
    assert len(files.read_audio("a.wav")[0]) == 3 * 1280

    codes = mini.encode(files.read_audio("audio/a.wav")[0])
    np.testing.assert_array_equal(table_codes("tokens.jsonl")[0], codes)
    np.testing.assert_array_equal(np.load("npy/a.npy"), codes[:, :8])


@pytest.mark.usefixtures("corpus")
def test_finished_folders_are_already_done(mini):
    assert skipped(files.encode_files(mini, ["audio"], "twr", entropy=True)) == [True, True]
    assert all(skipped(files.encode_files(mini, ["audio"], "npy", format="npy", codebooks=8)))
    assert skipped(files.decode_files(["twr"], "codes", format="npy")) == [True, True]


@pytest.mark.usefixtures("corpus")
def test_an_interrupted_table_comes_out_the_same(mini):
    assert skipped(files.encode_files(mini, ["audio"], "interrupted.jsonl")) == [False, False]
    assert table_codes("interrupted.jsonl") == table_codes("tokens.jsonl")


class Stop(Exception):
    pass


@pytest.mark.parametrize("kind", ["codec", "prior"])
def test_a_training_run_resumes(kind, speech, tmp_path):
    folder = shutil.copytree(RELEASED / "training" / "run", tmp_path / "run")
    if kind == "codec":
        start = read_checkpoint(RELEASED / "training" / "start")
        resumed = run.CodecRun(folder, run.Settings(batch_crops=2), start)
    else:
        start = codec.load_prior(RELEASED.parent / "v1-prior.safetensors").checkpoint
        resumed = prior_run.PriorRun(folder, codec.load(folder), 60, start=start)
    assert resumed.progress.steps == 2

    def stop(_):
        raise Stop

    with pytest.raises(Stop):
        resumed.train(Corpus(16000, [(np.tile(speech[:, 0], 3) * 32767).astype("i2")]), stop)
    assert resumed.progress.steps == 3


def test_a_trained_folder_opens_with_its_prior(speech):
    model = codec.load(RELEASED / "training" / "run")
    assert model.fingerprint == model.prior.model_fingerprint == "eaeca53d0af10a55"
    assert model.decode(model.encode(speech[:2000])).shape == (2 * 1280, 1)
