"""The pipeline: segments, rows that fail, batches, and the sinks."""

import gc
import json
import os
import sys
import tracemalloc

import numpy as np
import pytest

from file_helpers import (
    assert_codes_of,
    encoded,
    errors,
    lines,
    manifest,
    noting,
    record,
    states,
    tree,
    write,
)
from helpers import assert_same_codes, intelligibility
from tonewire import codec
from tonewire.codec import files
from tonewire.codec.files.corpus import job, segments


@pytest.mark.parametrize("jobs", [1, 2])
def test_segments_are_cut_in_one_pass_over_their_file(mini, speech, monkeypatch, jobs):
    record("data/long.flac", speech)
    spans = [(5.5, 0.4), (0, 0.25), (1.01, 0.5), (1.2, 0.1), (6.9, 0.6), (1.01, 0.5), (3, 0.3)]
    rows = [{"audio_filepath": "long.flac", "offset": at, "duration": n} for at, n in spans]
    manifest("data/m.json", rows)
    opened = []
    real = segments.audio_in
    monkeypatch.setattr(segments, "audio_in", lambda *a, **k: opened.append(a[1]) or real(*a, **k))
    found = encoded(mini, "data/m.json", jobs=jobs, observer=noting(notes := []))
    assert opened.count(None) == 1  # the others are of the samples that were cut
    for row, (offset, duration) in zip(found, spans, strict=True):
        audio = speech[round(offset * 16000) :][: round(duration * 16000)]
        assert_codes_of(mini, row, audio)
        assert (row["audio_filepath"], row["offset"]) == ("data/long.flac", offset)
        assert row["audio_samples"] == len(audio)
    assert notes == ["data/long.flac at 6.9 s: its duration says 0.6 s, but only 0.20 s is there"]


@pytest.mark.parametrize(
    ("fields", "first", "end", "note"),
    [
        ({"offset": 0.25, "duration": "0.5"}, 4000, 12000, ""),
        ({"offset": 0.75, "duration": None}, 12000, 16100, ""),
        ({"duration": 1.0}, 0, 16100, ""),
        ({"duration": 1}, 0, 16100, ""),
        ({"duration": 0.5}, 0, 8000, "only the first 0.5 s"),
        ({"offset": 0, "duration": 0}, 0, 16100, ""),
    ],
)
def test_a_lone_segment(mini, speech, fields, first, end, note):
    record("a.wav", speech[:16100])
    manifest("m.jsonl", [{"audio": "a.wav"} | fields])
    (row,) = encoded(mini, "m.jsonl", observer=noting(notes := []))
    assert row["audio_samples"] == end - first
    assert_codes_of(mini, row, speech[first:end])
    assert note in notes[0] if note else notes == []


@pytest.mark.parametrize(("duration", "samples"), [(1, 22400), (1.0, 16000), (2, 22400)])
def test_a_duration_is_the_files_own_if_that_is_so_to_the_digits_written(
    mini, speech, duration, samples
):
    record("a.wav", speech[:22400])
    manifest("m.jsonl", [{"audio_filepath": "a.wav", "duration": duration}])
    (row,) = encoded(mini, "m.jsonl", observer=noting(notes := []))
    assert row["audio_samples"] == samples
    assert bool(notes) == (str(duration) != "1")


def test_channels_that_cancel_give_the_speech_in_files_tables_and_segments(mini, speech):
    record("in/a.wav", speech[:48000] * (1, -1))
    manifest("m.jsonl", [{"audio": "in/a.wav", "offset": n, "duration": 2} for n in (0, 1)])
    files.encode_file(mini, "in/a.wav", "a.npy")
    (whole,) = encoded(mini, "in")
    _, segment = encoded(mini, "m.jsonl", "segments.jsonl")
    for codes, start in [
        (np.load("a.npy"), 0),
        (whole["audio_codes"], 0),
        (segment["audio_codes"], 16000),
    ]:
        assert intelligibility(speech[start:48000], mini.decode(codes)) > 0.88


def test_a_beam_reaches_every_clip_and_is_part_of_the_recipe(mini, parts):
    record("in/a.wav", parts[0])
    expected = mini.encode(parts[0], beam=8)
    assert (expected != mini.encode(parts[0])).any()
    files.encode_file(mini, "in/a.wav", "a.npy", beam=8)
    assert states(files.encode_files(mini, ["in"], "out", format="npy", beam=8)) == ["done"]
    for path in ("a.npy", "out/a.npy"):
        np.testing.assert_array_equal(np.load(path), expected)
    assert states(files.encode_files(mini, ["in"], "out", format="npy")) == ["failed"]


def test_a_bad_row_fails_alone_and_says_why(mini, speech):
    record("a.wav", speech[:8000])
    os.mkfifo("pipe.wav")
    causes = {
        '"offset" must be a number of seconds': {"offset": "soon"},
        '"duration" must be a number of seconds': {"duration": -1},
        "nothing starts at 9 s": {"offset": 9, "duration": 1},
        "says 2 s, but only 0.40 s is there": {"offset": 0.1, "duration": 2},
        'says 500 s, but only 0.50 s is there; "duration" were read as seconds': {"duration": 500},
        "pipe.wav: is a pipe": {"audio": "pipe.wav"},
        "File name too long": {"audio": "x" * 300},
        "gone.wav: No such file": {"ref_audio": "gone.wav"},
    }
    rows = [{"audio": "a.wav"} | fields for fields in causes.values()]
    manifest("m.jsonl", [*rows, {"audio": "a.wav", "offset": 0.1, "duration": 0.1}])
    *failed, fine = files.encode_files(mini, ["m.jsonl"], "out.jsonl")
    for outcome, cause in zip(failed, causes, strict=True):
        assert cause in str(outcome.error)
    assert (fine.error, len(lines("out.jsonl"))) == (None, 1)


def test_each_of_many_empty_files_is_named(mini):
    for name in "abcde":
        write(f"in/{name}.wav")
    assert errors(mini, "in") == [f"in/{name}.wav: the file is empty" for name in "abcde"]


def test_a_table_to_a_folder_of_npy(mini, parts):
    record("in/x/a.wav", parts[0])
    record("in/y/a.wav", parts[1])
    manifest("m.jsonl", [{"audio": "in/x/a.wav", "text": "hi"}, {"audio": "in/y/a.wav"}])

    def encode():
        return states(files.encode_files(mini, ["m.jsonl"], "out", format="npy"))

    assert encode() == ["done"] * 2
    row = lines("out/metadata.jsonl")[0]
    assert (row["text"], row["audio_codes_file"]) == ("hi", "x/a.npy")
    assert encode() == ["skipped"] * 2
    os.remove("out/y/a.npy")
    assert encode() == ["skipped", "done"]
    assert_same_codes(np.load("out/y/a.npy"), mini.encode(parts[1]))
    assert states(files.decode_files(["out"], "back")) == ["done"] * 2


def test_a_folder_goes_into_one_file_and_comes_back_as_its_tree(mini, parts):
    for name, audio in zip(("a", "x/a", "x/y/b"), parts, strict=False):
        record(f"in/{name}.wav", audio)
    for table in ("t.parquet", "t.jsonl"):
        assert len(encoded(mini, "in", table)) == 3
        assert states(files.decode_files([table], f"from {table}/audio")) == ["done"] * 3
        names = tree(f"from {table}/audio")
        assert names == ["a.decoded.wav", "x/a.decoded.wav", "x/y/b.decoded.wav"]
    with pytest.raises(codec.FileError, match=r"t\.csv: codes are written as"):
        files.encode_files(mini, ["in"], "t.csv")


def test_short_clips_are_encoded_together(mini, speech, monkeypatch):
    for n in range(24):
        record(f"in/{n:02}.wav", speech[3000 * n :][: 1000 + 150 * n])
    sizes = []
    drain = job.drain_encoders
    monkeypatch.setattr(job, "drain_encoders", lambda e: sizes.append(len(e)) or drain(e))
    assert states(files.encode_files(mini, ["in"], "out", format="npy")) == ["done"] * 24
    assert max(sizes) == 8
    for n in range(24):
        alone = mini.encode(speech[3000 * n :][: 1000 + 150 * n])
        assert_same_codes(np.load(f"out/{n:02}.npy"), alone)


@pytest.mark.long
@pytest.mark.parametrize(
    ("source", "output"), [("kaldi", "t.jsonl"), ("in", "twr"), ("m.json", "npy")]
)
def test_ten_times_the_rows_take_no_more_memory(mini, speech, source, output):
    peaks = []
    for count in (120, 1200):
        os.mkdir(str(count))
        names = [f"in/{n // 50}/{n}.wav" for n in range(count)]
        for n, name in enumerate(names):
            record(f"{count}/{name}", speech[n:][:200])
        text = "a long sentence " * 30
        write(
            f"{count}/m.json",
            json.dumps([{"audio": name, "text": text} for name in names], indent=1),
        )
        write(f"{count}/kaldi/wav.scp", *(f"u{n} ../{name}" for n, name in enumerate(names)))
        write(f"{count}/kaldi/text", *(f"u{n} {text}" for n in range(count)))
        options = {"format": "npy"} if output == "npy" else {}
        gc.collect()
        before = most = sys.getallocatedblocks()
        batch = files.encode_files(mini, [f"{count}/{source}"], f"{count}/{output}", **options)
        for number, outcome in enumerate(batch):
            assert outcome.error is None
            if number % 100 == 60:
                gc.collect()
                most = max(most, sys.getallocatedblocks())
        peaks.append(most - before)
    assert peaks[1] < peaks[0] + 1080  # not one object more for each row


def test_decoding_a_table_holds_few_of_its_rows():
    codes = np.ones((200, 16), int).tolist()
    peaks = []
    for count in (8, 40):
        manifest(f"{count}.jsonl", [{"audio_codes": codes}] * count)
        tracemalloc.start()
        assert set(states(files.decode_files([f"{count}.jsonl"], format="npy"))) == {"done"}
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
