"""`encode_rows`, and what the real `datasets` and lhotse give it or save."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from file_helpers import (
    assert_rows_are,
    column,
    encoded,
    errors,
    flac,
    lines,
    noting,
    record,
    states,
    tree,
)
from tonewire import codec
from tonewire.codec import files


@pytest.mark.parametrize("table", ["t.jsonl", "t.parquet"])
def test_dicts_with_audio_in_each_form(mini, parts, speech, table):
    record("a.wav", speech)
    as_integers = np.round(parts[2][:, 0] * 32768).astype(np.int16)
    rows = [
        {"audio": Path("a.wav"), "offset": 1, "duration": 0.2, "score": np.float32(0.5)},
        {"audio": flac(parts[0]), "score": 1, "vector": np.arange(2)},
        {"audio": {"array": parts[1][:, 0], "sampling_rate": 16000}},
        {"audio": {"array": as_integers, "sampling_rate": np.int64(16000), "path": "b.wav"}},
        {"audio": {"array": np.tile(parts[3], 2), "sampling_rate": 16000}},
    ]
    files.encode_rows(iter(rows), table, model=mini)
    found = lines(table) if table == "t.jsonl" else pq.read_table(table).to_pylist()
    assert_rows_are(mini, found, [speech[16000:19200], *parts])
    assert (found[0]["score"], found[1]["vector"], found[3]["audio"]) == (0.5, [0, 1], "b.wav")


@pytest.mark.parametrize("output", ["t.parquet", "out"])
def test_a_stream_that_breaks_resumes_and_is_read_once(mini, parts, output):
    def stream(count):
        yield from ({"audio": flac(audio), "text": "a"} for audio in parts[:count])
        if count < len(parts):
            raise ConnectionError

    with pytest.raises(ConnectionError):
        files.encode_rows(stream(3), output, mini)
    assert states(files.encode_rows(stream(4), output, mini)) == ["skipped"] * 2 + ["done"] * 2
    again = files.encode_rows(stream(4), output, mini)
    assert (again.size, states(again)) == (4, ["skipped"] * 4)
    with pytest.raises(codec.FileError, match="--force"):
        files.encode_rows([{"audio": flac(parts[0])}], output, mini)


def test_a_folders_names_come_from_the_rows(mini, parts):
    rows = [{"audio": {"bytes": flac(audio), "path": "../x/a.flac"}} for audio in parts[:2]]
    files.encode_rows(rows, "out", mini, format="twr")
    assert tree("out") == ["a.line2.twr", "a.twr", "metadata.jsonl"]


def test_a_row_that_fails_is_told_even_if_nobody_looks(mini, parts):
    rows = [{"audio": "gone.wav"}, {"audio": flac(parts[0])}]
    rows.append({"audio": {"array": parts[0].T, "sampling_rate": 16000}})
    with pytest.warns(
        files.AudioWarning, match="2 of 3 rows are left out of t.jsonl, such as rows: row 3"
    ):
        *_, turned = files.encode_rows(rows, "t.jsonl", mini)
    assert "[samples, channels]" in str(turned.error)
    assert len(lines("t.jsonl")) == 1


@pytest.mark.parametrize(
    ("rows", "output", "cause"),
    [
        ("corpus", "t.jsonl", "`encode_files` takes paths"),
        ({"train": []}, "t.jsonl", r"one of its splits: \['train'\]"),
        (["a.wav"], "t.jsonl", "row 1: expected a dict or a cut, not 'a.wav'"),
        ([{"text": "a"}], "t.jsonl", "no column holds audio"),
        ([], "t.jsonl", "there are no rows"),
        ([], "t.npy", "or to a folder"),
    ],
)
def test_what_is_no_source_of_rows(mini, rows, output, cause):
    with pytest.raises(codec.TonewireError, match=cause):
        files.encode_rows(rows, output, mini)
    assert os.listdir() == []


@pytest.fixture
def dataset(parts):
    import datasets

    audio = [{"bytes": flac(each), "path": f"{n}.flac"} for n, each in enumerate(parts)]
    plain = datasets.Dataset.from_dict({"audio": audio, "text": [*"abcd"], "who": [0, 1, 0, 1]})
    labelled = plain.cast_column("who", datasets.ClassLabel(names=["ann", "bo"]))
    return labelled.cast_column("audio", datasets.Audio())


@pytest.mark.long
@pytest.mark.parametrize("form", ["plain", "numpy", "torch", "iterable", "streaming", "mapped"])
def test_a_dataset(mini, parts, dataset, tmp_path, form):
    import datasets

    if form in ("numpy", "torch"):
        dataset = dataset.with_format(form)
    elif form == "iterable":
        dataset = dataset.to_iterable_dataset(2)
    elif form != "plain":
        dataset.to_parquet("in.parquet")
        dataset = datasets.IterableDataset.from_parquet("in.parquet", cache_dir=tmp_path / "cache")
    if form == "mapped":  # which forgets its features
        dataset = dataset.decode(False).map(lambda row: {"text": row["text"]})
    assert states(files.encode_rows(dataset, "t.parquet", mini, jobs=2)) == ["done"] * 4
    table = datasets.Dataset.from_parquet("t.parquet", cache_dir=tmp_path / "cache")
    assert column(table, "audio", "text") == [(f"{n}.flac", text) for n, text in enumerate("abcd")]
    assert_rows_are(mini, table, parts)
    assert form == "mapped" or table.features["who"].names == ["ann", "bo"]
    assert states(files.encode_rows(dataset, "t.parquet", mini)) == ["skipped"] * 4


@pytest.mark.long
def test_a_streamed_dataset_whose_audio_lies_in_an_archive(mini, parts):
    import datasets

    record("set/a.flac", parts[0])
    path = f"zip://a.flac::{shutil.make_archive('a', 'zip', 'set')}"
    features = datasets.Features({"audio": datasets.Audio()})
    rows = datasets.Dataset.from_dict({"audio": [path]}).cast(features).to_iterable_dataset()
    files.encode_rows(rows, "t.jsonl", mini)
    assert_rows_are(mini, lines("t.jsonl"), parts[:1])


@pytest.mark.long
def test_save_to_disk(mini, parts, dataset):
    import datasets

    splits = {"test": dataset.select([0]), "train": dataset.select([1, 2, 3])}
    datasets.DatasetDict(splits).save_to_disk("saved", num_shards={"test": 1, "train": 2})
    shutil.copy("saved/test/data-00000-of-00001.arrow", "saved/test/cache-0123.arrow")
    rows = encoded(mini, "saved", "t.parquet", observer=noting(notes := []))
    assert (column(rows, "text"), notes) == ([*"abcd"], [])
    assert_rows_are(mini, rows, parts)
    os.remove("saved/train/data-00000-of-00002.arrow")
    lost, fine = errors(mini, "saved/train")
    assert ("data-00000-of-00002.arrow: No such file" in lost, fine) == (True, None)


@pytest.mark.long
def test_a_cut_set(mini, speech):
    import lhotse

    sides = [speech[:16000], speech[32000:48000]]
    record("call.wav", np.hstack(sides))
    turns = [
        lhotse.SupervisionSegment(text, "call", 0.25, 0.5, channel, text=text, speaker=text)
        for channel, text in enumerate(["one", "two"])
    ]
    cuts = lhotse.CutSet.from_manifests(
        lhotse.RecordingSet.from_recordings([lhotse.Recording.from_file("call.wav")]),
        lhotse.SupervisionSet.from_segments(turns),
    ).trim_to_supervisions(keep_overlapping=False)
    one, two = cuts = cuts.to_eager()
    cuts.to_file("cuts.jsonl.gz")
    halves = [side[4000:12000] for side in sides]
    files.encode_rows(lhotse.CutSet.from_file("cuts.jsonl.gz"), "t.jsonl", mini)
    assert_rows_are(mini, lines("t.jsonl"), halves)
    assert lines("t.jsonl") == encoded(mini, "cuts.jsonl.gz")

    gone = lhotse.CutSet([one]).with_recording_path_prefix("gone")
    others = [one.append(two), two.move_to_memory(audio_format="wav"), *gone]
    with pytest.warns(files.AudioWarning, match="1 of 3 rows .* row 3: its audio cannot be loaded"):
        files.encode_rows(lhotse.CutSet(others), "u.parquet", mini)
    rows = pq.read_table("u.parquet").to_pylist()
    assert column(rows, "text") == ["one two", "two"]
    assert_rows_are(mini, rows, [np.vstack(halves), halves[1]])
