"""The cache of packed weights never changes a result."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from helpers import edited_checkpoint
from tonewire import codec
from tonewire.assets import MINI_FOLDER
from tonewire.codec.backends import native
from tonewire.codec.spec import checkpoint
from tonewire.codec.system import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache, in which even mini is kept."""
    monkeypatch.setenv(cache.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(native, "_HEAVY_WEIGHTS", 0)
    return tmp_path / "cache"


@pytest.fixture
def heard(speech):
    def round_trip(model="mini", **options):
        model = codec.load(model, threads=1, **options)
        return model.decode(model.encode(speech[8000:16000])).tobytes()

    return round_trip


def test_a_second_run_packs_nothing_and_gives_the_same(heard, mini, speech, folder, monkeypatch):
    expected = mini.decode(mini.encode(speech[8000:16000])).tobytes()
    assert heard() == expected
    monkeypatch.setattr(native, "build_program", lambda *_: pytest.fail("packed again"))
    assert heard() == expected
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, other: b"",
        lambda data, other: data[:3],
        lambda data, other: data[: len(data) // 2],
        lambda data, other: data[:-500_000] + bytes(4096) + data[-495_904:],
        lambda data, other: other,
    ],
    ids=["empty", "stub", "cut", "zeroed", "swapped"],
)
def test_a_damaged_entry_is_made_again(heard, folder, damage):
    expected = heard()
    entries = {path: path.read_bytes() for path in folder.iterdir()}
    for (path, data), other in zip(entries.items(), reversed(entries.values()), strict=True):
        path.write_bytes(damage(data, other))
    assert heard() == expected
    assert {path: path.read_bytes() for path in folder.iterdir()} == entries


def test_other_weights_precisions_and_code_get_other_entries(heard, folder, tmp_path, monkeypatch):
    model = edited_checkpoint(MINI_FOLDER, tmp_path / "m")
    before = heard(model)
    assert heard(model, precision="int8") != before
    shutil.rmtree(model)
    edited_checkpoint(MINI_FOLDER, model, tensors=lambda t: t["head.bias"].fill(0))
    assert heard(model) != before
    count = len(list(folder.iterdir()))
    monkeypatch.setattr(cache, "_code_digest", lambda: "a later release")
    heard(model)
    assert len(list(folder.iterdir())) == count + 2


def test_a_cache_that_cannot_be_written_is_done_without(heard, folder):
    expected = heard()
    shutil.rmtree(folder)
    folder.write_text("not a folder")
    assert heard() == expected


def test_writers_may_race_and_readers_outlive_their_entry(heard, folder, speech):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: heard(), range(4)))) == 1
    model = codec.load("mini", threads=1)
    codes = model.encode(speech)
    shutil.rmtree(folder)
    np.testing.assert_array_equal(model.encode(speech), codes)


def test_the_entries_that_were_used_longest_ago_go(folder, monkeypatch):
    made = []

    def get(key):
        cache.cached(key, lambda: made.append(key) or np.zeros(1000, np.uint8))
        for path in folder.iterdir():  # a second passes
            os.utime(path, (0, path.stat().st_mtime - 1))

    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    for key in "abacab":
        get(key)
    assert made == list("abcb")
    assert len(list(folder.iterdir())) == 2


@pytest.mark.long
def test_mimis_second_run_reads_no_weights(mimi_folder, speech, monkeypatch):
    def encoded(name):
        model = codec.load(name, threads=1, precision="compact")
        return model.fingerprint, model.encode(speech[:8000]).tolist()

    expected = encoded(mimi_folder)
    assert encoded("mimi") == expected
    monkeypatch.setattr(checkpoint, "read_checkpoint", None)
    assert encoded("mimi") == expected
