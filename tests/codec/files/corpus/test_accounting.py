"""Each file of a folder or an archive is coded, read or named; packed or not."""

import shutil
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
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
    tar,
    tree,
    write,
)
from tonewire import codec
from tonewire.codec import files


@pytest.fixture(params=["folder", "zip", "gztar"])
def given(request):
    """Gives the folder `set`, or an archive of it."""
    if request.param == "folder":
        return lambda: "set"
    return lambda: Path(shutil.make_archive("packed", request.param, ".", "set")).name


def test_a_list_is_read_packed_or_not(mini, parts, given):
    for name, audio in zip("aéc", parts, strict=False):
        record(f"set/wavs/{name}.wav", audio)
    write("set/metadata.csv", "é|Two.", "a|One.")
    write("set/notes.md", "Three clips.")
    rows = encoded(mini, given(), observer=noting(notes := []))
    rows.sort(key=lambda row: row["audio_samples"])
    assert [row.get("text") for row in rows] == ["One.", "Two.", None]
    assert column(rows, "audio") == [f"set/wavs/{name}.wav" for name in "aéc"]
    assert_rows_are(mini, rows, parts[:3])
    assert ["no list names 1" in notes[0], notes[1].endswith("notes.md"), len(notes)] == [1, 1, 2]


def test_a_packed_kaldi_folder_cuts_its_segments(mini, speech, given):
    record("set/long.flac", speech[:16000])
    write("set/data/wav.scp", "rec ../long.flac")
    write("set/data/segments", "a rec 0 0.2", "b rec 0.3 0.5")
    assert_rows_are(mini, encoded(mini, given()), [speech[:3200], speech[4800:8000]])


def test_a_packed_list_reaches_no_file_outside(mini, parts):
    record("outside.wav", parts[0])
    rows = f"file_name\n{Path('outside.wav').absolute()}\n../outside.wav\n".encode()
    tar("a.tar", [("metadata.csv", rows)])
    assert ["No such file in the archive" in error for error in errors(mini, "a.tar")] == [True] * 2


@pytest.mark.parametrize(
    ("audio", "transcript"),
    [
        ("a.wav", "a.txt"),
        ("a.wav", "a.lab"),
        ("a.wav", "a.wav.txt"),
        ("84/84_1.wav", "84/84_1.normalized.txt"),
        ("wav48_silence_trimmed/p225/p225_001_mic2.flac", "txt/p225/p225_001.txt"),
    ],
)
def test_a_transcript_becomes_text(mini, parts, given, audio, transcript):
    record(f"set/{audio}", parts[0])
    write(f"set/{transcript}", "\ufeff1 or 2, Zoë.\r")
    write("set/84/84.trans.tsv", "84_1\tOne.\t1.0\t2.0")
    rows = encoded(mini, given(), observer=noting(notes := []))
    assert column(rows, "text") == ["1 or 2, Zoë."]
    assert [note.rpartition(": ")[2].removeprefix("set/") for note in notes] == ["84/84.trans.tsv"]


def test_transcripts_reach_a_folders_index_and_files_that_are_named(mini, parts):
    record("set/a.wav", parts[0])
    record("set/b.wav", parts[1])
    write("set/a.txt", "One.")
    list(files.encode_files(mini, ["set"], "out", format="npy"))
    list(files.encode_files(mini, ["set/a.wav", "set/b.wav"], "t.jsonl"))
    assert tree("out") == ["a.npy", "b.npy", "metadata.jsonl"]
    for table in ("out/metadata.jsonl", "t.jsonl"):
        assert [row.get("text") for row in lines(table)] == ["One.", None]
    Path("set/b.txt").write_bytes("Zoë".encode("latin-1"))
    assert "set/b.txt: line 1: not UTF-8" in errors(mini, "set")[1]
    assert states(files.encode_files(mini, ["set"], "archive")) == ["done"] * 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("talk.srt", "1\n00:00:00,200 --> 00:00:01,200\nOne."),
        ("stm/talk.stm", "talk 1 ann 0.2 1.2 <o,f0,male> one"),
        ("talk.TextGrid", 'File type = "ooTextFile"'),
        ("talk.txt", "0.200000\t1.200000\tOne."),
        ("turns.csv", "start,end,text\n0.2,1.2,One."),
        ("whisper.json", '{"segments": [{"start": 0.2, "end": 1.2}]}'),
        ("segments.txt", "talk\thttp://example.invalid/book.mp3\t10.0\t11.0"),
        ("train.csv", "path,text\nelsewhere/talk.wav,One."),
    ],
)
def test_what_may_cut_or_list_the_audio_stops_tokens_but_not_an_archive(
    mini, parts, given, name, text
):
    record("set/talk.wav", parts[0])
    write(f"set/{name}", text)
    with pytest.raises(codec.FormatError, match=f"(?s){name}.*lhotse prepare.*--layout audio"):
        encoded(mini, given())
    assert_rows_are(mini, encoded(mini, given(), layout="audio"), parts[:1])
    batch = files.encode_files(mini, ["set"], "archive", observer=noting(notes := []))
    assert (states(batch), [name in note for note in notes]) == (["done"], [True])


@pytest.mark.parametrize("name", ["0.tar", "more.zip", "more.7z", "feats.h5", "old.twr"])
@pytest.mark.parametrize("output", ["t.jsonl", "archive", "."])
def test_what_may_hold_audio_stops_the_run(mini, parts, name, output):
    record("set/a.wav", parts[0])
    tar(f"set/{name}", [("b.flac", flac(parts[1]))])
    with pytest.raises(codec.FormatError, match=rf"^set: {name} may hold audio.*--layout audio"):
        files.encode_files(mini, ["set"], output)
    batch = files.encode_files(mini, ["set"], output, layout="audio", observer=noting(notes := []))
    assert (states(batch), notes) == (["done"], [f"set: left over, and not used: {name}"])


def test_many_files_that_are_left_over_are_counted(mini, parts):
    record("set/a.wav", parts[0])
    for n in range(5):
        Path(f"set/{n}.jpg").write_bytes(b"\xff\xd8\0")
    encoded(mini, "set", observer=noting(notes := []))
    assert notes == ["set: left over, and not used: 0.jpg, 1.jpg, 2.jpg, 2 more .jpg files"]


def test_our_own_outputs_are_not_in_the_way(mini, parts):
    record("set/a.wav", parts[0])
    for output in (None, "set/t.parquet", "set/out", "set/u.jsonl", "set/out"):
        batch = files.encode_files(mini, ["set"], output, observer=noting(notes := []))
        assert ("failed" in states(batch), batch.size, notes) == (False, 1, [])


@pytest.mark.parametrize("line", ["wavs/{}.wav|Text.", "{}|Text."])
def test_a_list_whose_first_files_are_missing_is_still_a_list(mini, parts, line):
    record("set/wavs/30.wav", parts[0])
    write("set/train.txt", *map(line.format, range(31)))
    assert states(files.encode_files(mini, ["set"], "t.jsonl")) == ["failed"] * 30 + ["done"]
    assert column(lines("t.jsonl"), "text") == ["Text."]


def test_a_telephone_systems_folder(mini, parts, given):
    record("set/a.wav", parts[0])
    Path("set/b.gsm").write_bytes((b"\xd8" + bytes(32)) * 10)
    Path("set/c.g722").write_bytes(bytes(range(256)) * 4)
    for name in ("d.ulaw", "e.sln"):
        Path("set", name).write_bytes(bytes(800))
    *fine, ulaw, sln = errors(mini, given())
    assert (fine, column(lines("out.jsonl"), "audio_samples")) == ([None] * 3, [3000, 1600, 2048])
    assert "d.ulaw: has no header" in ulaw
    assert "e.sln: has no header" in sln


def test_raw_takes_only_the_files_that_can_be_in_its_encoding(mini):
    write("set/a.ulaw", "\0" * 799)
    write("set/b.sln", "\0" * 799)
    raw = files.RawFormat(8000, 1, "mulaw")
    with pytest.raises(codec.FormatError, match=r"b\.sln may hold audio"):
        encoded(mini, "set", raw=raw)
    assert column(encoded(mini, "set", raw=raw, layout="audio"), "audio") == ["set/a.ulaw"]


def test_a_zip_that_names_a_member_twice_is_read(mini, parts):
    """As from WinRAR: once in the system's code page, and once in a Unicode Path field."""
    record("a.wav", parts[0])
    header = zipfile.ZipInfo("__.wav")
    field = struct.pack("<BI", 1, zlib.crc32(b"__.wav")) + "録音.wav".encode()
    header.extra = struct.pack("<HH", 0x7075, len(field)) + field
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr(header, Path("a.wav").read_bytes())
    assert states(files.encode_files(mini, ["a.zip"], "t.jsonl")) == ["done"]


def test_a_damaged_zip_fails_as_a_shard_does(mini, parts):
    record("set/a.wav", parts[0])
    data = Path(shutil.make_archive("a", "zip", "set")).read_bytes()
    for damaged in (data[:-30], data[:500] + bytes(50) + data[550:]):
        Path("a.zip").write_bytes(damaged)
        (error,) = errors(mini, "a.zip")
        assert "not a whole zip file" in error


@pytest.mark.parametrize("inputs", [["npy"], ["npy/a.npy", "npy/b.npy"]])
def test_several_arrays_are_taken_as_one_is(mini, parts, inputs):
    record("set/a.wav", parts[0])
    record("set/b.wav", parts[1])
    list(files.encode_files(mini, ["set"], "npy", format="npy", codebooks=4))
    assert states(files.encode_files(files.ModelFinder(), inputs, "t.jsonl")) == ["done"] * 2
    assert column(lines("t.jsonl"), "audio_codes") == [
        np.load(f"npy/{n}.npy").tolist() for n in "ab"
    ]
