"""Public layouts, each as its makers write it, given as a folder and as its list."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from file_helpers import (
    assert_rows_are,
    column,
    encoded,
    errors,
    flac,
    lines,
    manifest,
    noting,
    record,
    states,
    tar,
    tree,
    write,
)
from tonewire import codec
from tonewire.codec import files

TEXTS = ['"The kettle is on,', 'so fetch two cups."', "Well, then; tea for 2."]


@pytest.fixture
def clips(parts):
    for name, audio in zip("abc", parts, strict=False):
        record(f"set/wavs/{name}.wav", audio)
    return parts[:3]


@pytest.fixture
def halves(speech):
    """0 to 0.2 s and 0.3 to 0.5 s of a recording of 0.6 s."""
    record("set/long.wav", speech[16000:25600])
    return [speech[16000:19200], speech[20800:24000]]


@pytest.mark.parametrize("given", ["set", "set/metadata.csv"])
def test_ljspeech(mini, clips, given):
    write("set/metadata.csv", *(f"{n}|{t}|{t.lower()}" for n, t in zip("abc", TEXTS, strict=True)))
    write("set/README", "See wavs/a.wav")
    rows = encoded(mini, given, observer=noting(notes := []))
    assert column(rows, "id", "text", "normalized_text") == [
        (name, text, text.lower()) for name, text in zip("abc", TEXTS, strict=True)
    ]
    assert_rows_are(mini, rows, clips)
    assert notes == ["set: left over, and not used: README"] * (given == "set")


@pytest.mark.parametrize("given", ["set", "set/train.txt"])
@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("{path}", ()),
        ("{path}|{text}", ("text",)),
        ("{path}\t{text}", ("text",)),
        ("{path}|{speaker}|{text}", ("speaker", "text")),
        ("{path}|{text}|{speaker}", ("text", "speaker")),
    ],
)
def test_a_list_with_no_header_keeps_its_first_row(mini, clips, given, line, fields):
    values = [
        {"path": f"wavs/{name}.wav", "text": text, "speaker": f"0{n}"}
        for n, (name, text) in enumerate(zip("abc", TEXTS, strict=True))
    ]
    write("set/train.txt", *(line.format(**each) for each in values))
    rows = encoded(mini, given)
    assert_rows_are(mini, rows, clips)
    for name in fields:
        assert column(rows, name) == column(values, name)


@pytest.mark.usefixtures("clips")
def test_columns_that_no_convention_names_are_asked_for(mini):
    write("set/train.list", "wavs/a.wav|ann|EN|Hello.")
    for given in ("set", "set/train.list"):
        with pytest.raises(codec.FormatError, match=r"train\.list: has no header.*--columns"):
            encoded(mini, given)
    rows = encoded(mini, "set/train.list", columns=["audio", "speaker", "language", "text"])
    assert column(rows, "speaker", "text") == [("ann", "Hello.")]


def test_a_recipes_paths_start_where_it_ran_unless_that_is_in_doubt(mini, clips):
    write("set/filelists/train.txt", "set/wavs/a.wav|Hello.")
    assert_rows_are(mini, encoded(mini, "set/filelists/train.txt"), clips[:1])
    record("set/filelists/set/wavs/a.wav", clips[1])
    with pytest.raises(codec.FormatError, match=r"line 1: both .* are there; say --audio-root"):
        encoded(mini, "set/filelists/train.txt")
    assert_rows_are(mini, encoded(mini, "set/filelists/train.txt", audio_root="."), clips[:1])


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_an_audiofolder_with_splits(mini, parts, kind):
    for split, audio in zip(("test", "train"), parts, strict=False):
        record(f"set/{split}/data/a.wav", audio)
        row = {"file_name": "data/a.wav", "text": split, "path": "was/here.mp3"}
        if kind == "csv":
            write(f"set/{split}/metadata.csv", ",".join(row), ",".join(row.values()))
        elif kind == "jsonl":
            manifest(f"set/{split}/metadata.jsonl", [row])
        else:
            pq.write_table(pa.Table.from_pylist([row]), f"set/{split}/metadata.parquet")
    rows = encoded(mini, "set")
    assert column(rows, "text", "audio") == [(s, f"set/{s}/data/a.wav") for s in ("test", "train")]
    assert_rows_are(mini, rows, parts[:2])


def test_audio_that_no_list_names_is_coded_too_and_our_own_tables_are_no_lists(mini, clips):
    write("set/metadata.csv", "file_name,text", "wavs/b.wav,Hello.")
    encoded(mini, "set", "set/earlier.jsonl")
    rows = encoded(mini, "set", observer=noting(notes := []))
    assert_rows_are(mini, rows, [clips[1], clips[0], clips[2]])
    assert [row.get("text") for row in rows] == ["Hello.", None, None]
    assert ["no list names 2 of its audio files" in note for note in notes] == [True]


@pytest.mark.parametrize("format", ["twr", "npy"])
def test_a_folder_of_files_keeps_its_tree_and_gets_an_index_with_the_text(mini, clips, format):
    write("set/metadata.csv", "a|One.", "b|Two.")
    options = {"format": "npy"} if format == "npy" else {}
    assert states(files.encode_files(mini, ["set"], "out", **options)) == ["done"] * 3
    assert tree("out") == ["metadata.jsonl", *(f"wavs/{name}.{format}" for name in "abc")]
    write("set/metadata.csv", "a|One.", "b|Two.", "c|Three.")
    assert states(files.encode_files(mini, ["set"], "out", **options)) == ["skipped"] * 3
    last = lines("out/metadata.jsonl")[2]
    assert (last["text"], last["audio_codes_file"]) == ("Three.", f"wavs/c.{format}")
    assert last["audio_samples"] == len(clips[2])


def test_lists_that_overlap_are_refused_where_their_text_would_count(mini, clips):
    write("set/train.tsv", "path\tsentence", "wavs/a.wav\tOne.")
    write("set/validated.tsv", "path\tsentence", "wavs/a.wav\tOne.", "wavs/b.wav\tTwo.")
    with pytest.raises(codec.FormatError, match=r"train\.tsv and .*validated\.tsv.*--layout audio"):
        encoded(mini, "set")
    assert_rows_are(mini, encoded(mini, "set", layout="audio"), clips)
    assert states(files.encode_files(mini, ["set"], "out")) == ["done"] * 3
    assert tree("out") == [f"wavs/{name}.twr" for name in "abc"]


@pytest.mark.parametrize("given", ["set", "set/wav.scp", "set/segments"])
def test_kaldi(mini, halves, speech, given):
    write("set/wav.scp", "rec set/long.wav")
    write("set/segments", "one rec 0.0 0.2", "two\trec 0.3 0.5", "rest rec 0.5 -1")
    write("set/text", "two so  fetch", "one the kettle", "rest")
    write("set/utt2spk", "one ann", "two bo", "rest bo")
    write("set/spk2utt", "ann one", "bo two rest")
    write("set/spk2gender", "ann f", "bo m")
    write("set/split2/1/wav.scp", "rec set/long.wav")
    rows = encoded(mini, given)
    assert column(rows, "id", "text", "speaker", "gender") == [
        ("one", "the kettle", "ann", "f"),
        ("two", "so  fetch", "bo", "m"),
        ("rest", "", "bo", "m"),
    ]
    assert_rows_are(mini, rows, [*halves, speech[24000:25600]])


@pytest.mark.usefixtures("halves")
def test_a_folders_archive_holds_whole_recordings_whatever_its_lists_cut(mini):
    write("set/turns.csv", "file,start,end", "long.wav,0.1,0.2", "long.wav,0.3,0.4")
    write("set/words.csv", "start,end,word", "0.1,0.2,the")
    list(files.encode_files(mini, ["set"], "archive", observer=noting(notes := [])))
    assert (tree("archive"), files.file_info("archive/long.twr").seconds) == (["long.twr"], 0.6)
    assert ["turns.csv cuts segments" in note for note in notes] == [True]
    list(files.encode_files(mini, ["set"], "turns", format="twr"))
    assert tree("turns") == ["long.line1.twr", "long.line2.twr", "metadata.jsonl"]


def test_kaldis_channels_count_from_zero(mini, parts):
    sides = [parts[0], parts[1][:3000]]
    record("call.wav", np.hstack(sides))
    write("data/wav.scp", "call call.wav")
    write("data/segments", "a call 0 0.1 0", "b call 0 0.1 1")
    assert_rows_are(mini, encoded(mini, "data"), [side[:1600] for side in sides])


@pytest.mark.usefixtures("clips")
def test_a_kaldi_command_is_never_run_and_every_line_is_accounted_for(mini):
    write("data/wav.scp", "a set/wavs/a.wav", "b touch ran && cat set/wavs/b.wav |", "c all.ark:17")
    write("data/text", "a one", "d four")
    fine, command, archive, unheard = errors(mini, "data")
    assert fine is None
    assert "b: its line in wav.scp is a shell command, which is never run (touch ran" in command
    assert "a place in a Kaldi archive" in archive
    assert "d: has a line in text, but no audio" in unheard
    assert not os.path.exists("ran")
    write("data/text", "a one", "a again")
    with pytest.raises(codec.FormatError, match='text: line 2: "a" has come before'):
        errors(mini, "data")


RECORDING = {
    "id": "rec",
    "sources": [{"type": "file", "channels": [0], "source": "set/long.wav"}],
    "sampling_rate": 16000,
    "duration": 0.6,
}
SUPERVISIONS = [
    {
        "id": text,
        "recording_id": "rec",
        "start": start,
        "duration": 0.2,
        "channel": 0,
        "text": text,
        "speaker": "ann",
    }
    for text, start in [("early", 0), ("late", 0.3)]
]


def save(path, rows):
    text = "\n".join(map(json.dumps, rows)) if ".jsonl" in path else json.dumps(rows, indent=2)
    Path(path).write_bytes(gzip.compress(text.encode()) if path.endswith("gz") else text.encode())


def cut(supervision, **changes):
    times = {name: supervision[name] for name in ("id", "start", "duration", "channel")}
    inside = {"supervisions": [supervision | {"start": 0}], "recording": RECORDING}
    return times | inside | {"type": "MonoCut"} | changes


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "json", "json.gz"])
@pytest.mark.parametrize("has_cuts", [True, False])
def test_lhotse(mini, halves, suffix, has_cuts):
    names = [f"set/x_{kind}_all.{suffix}" for kind in ("recordings", "supervisions", "cuts")]
    contents = [[RECORDING], SUPERVISIONS, *[list(map(cut, SUPERVISIONS))] * has_cuts]
    for name, rows in zip(names, contents, strict=False):
        save(name, rows)
    for given in ("set", *names[: len(contents)]):
        rows = encoded(mini, given)
        assert column(rows, "text", "speaker") == [("early", "ann"), ("late", "ann")]
        assert_rows_are(mini, rows, halves)


def test_a_lhotse_cut_is_its_own_channel_and_what_cannot_be_read_as_it_means_fails(mini, parts):
    record("call.wav", np.hstack([parts[0], parts[1][:3000]]))
    stereo = RECORDING | {"sources": [{"type": "file", "channels": [4, 5], "source": "call.wav"}]}
    command = RECORDING | {"sources": [{"type": "command", "channels": [0], "source": "touch x"}]}
    faster = RECORDING | {"transforms": [{"name": "Speed", "kwargs": {"factor": 1.1}}]}
    first = SUPERVISIONS[0]
    cuts = [cut(first, recording=stereo, channel=5, duration=0.1), cut(first, recording=command)]
    save("cuts.jsonl", [*cuts, cut(first, recording=faster), {"id": "m", "type": "MixedCut"}])
    fine, *causes = errors(mini, "cuts.jsonl")
    for error, cause in zip(
        causes, ["command, which is never run", "needs Speed", "MixedCut"], strict=True
    ):
        assert cause in error
    assert fine is None
    assert_rows_are(mini, lines("out.jsonl"), [parts[1][:1600]])


@pytest.mark.parametrize(
    ("name", "path"), [("train.json", "long.wav"), ("train.jsonl.gz", "set/long.wav")]
)
def test_nemo(mini, halves, name, path):
    rows = [{"audio_filepath": path, "offset": at, "duration": 0.2, "text": "a"} for at in (0, 0.3)]
    text = "\n".join(map(json.dumps, rows)).encode()
    Path("set", name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    for given in ("set", f"set/{name}"):
        assert_rows_are(mini, encoded(mini, given), halves)


def test_nemo_tarred(mini, halves, parts):
    tar("tars/audio_0.tar", [("_long.wav", Path("set/long.wav").read_bytes())])
    tar("tars/audio_1.tar", [("_b-sub1.flac", flac(parts[1]))])
    rows = [
        {
            "audio_filepath": "_long.wav",
            "offset": 0,
            "duration": 0.2,
            "text": "early",
            "shard_id": 0,
        },
        {
            "audio_filepath": "_long-sub1.wav",
            "offset": 0.3,
            "duration": 0.2,
            "text": "late",
            "shard_id": 0,
        },
        {"audio_filepath": "_b-sub1.flac", "duration": 0.24, "text": "b", "shard_id": 1},
    ]
    manifest("tars/tarred_audio_manifest.json", rows)
    manifest("tars/sharded_manifests/manifest_0.json", rows[:2])
    for given in ("tars", "tars/tarred_audio_manifest.json"):
        found = encoded(mini, given)
        assert column(found, "text") == ["early", "late", "b"]
        assert_rows_are(mini, found, [*halves, parts[1]])
    for given in ("tars/audio_0.tar", "tars/sharded_manifests/manifest_0.json"):
        assert_rows_are(mini, encoded(mini, given), halves)
    manifest("tars/tarred_audio_manifest.json", [rows[2] | {"shard_id": n} for n in (0, 1, 2)])
    absent, fine, no_shard = errors(mini, "tars")
    assert (fine, "has no member" in absent, "is not there" in no_shard) == (None, True, True)


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_speechbrain_counts_samples(mini, halves, speech, kind):
    spans = {"one": (0, 3200), "two": (4800, 8000), "rest": (8000, 8000)}
    if kind == "csv":
        cells = (
            f"{name}, 0.6, $data_root/long.wav, {a}, {b}, ann" for name, (a, b) in spans.items()
        )
        write("set/train.csv", "ID, duration, wav, start, stop, spk_id", *cells)
    else:
        rows = {
            name: {"wav": {"file": "{data_root}/long.wav", "start": a, "stop": b}, "spk_id": "ann"}
            for name, (a, b) in spans.items()
        }
        write("set/train.json", json.dumps(rows, indent=2))
    for given in ("set", f"set/train.{kind}"):
        rows = encoded(mini, given)
        assert column(rows, "ID", "spk_id") == [(name, "ann") for name in spans]
        assert_rows_are(mini, rows, [*halves, speech[24000:25600]])


def test_speechbrain_recipes_that_write_seconds_are_asked_about(mini, halves):
    write("set/t.csv", "ID,duration,wav,start,stop", "two,0.2,long.wav,0.3,0.5")
    with pytest.raises(codec.FormatError, match=r'line 2: the unit .* "start" and "stop".*--times'):
        encoded(mini, "set/t.csv")
    assert_rows_are(mini, encoded(mini, "set/t.csv", times="seconds"), halves[1:])


@pytest.mark.parametrize("given", ["books", "books/dev/7/9/7-9.trans.txt", "books.tar.gz"])
def test_librispeech_unpacked_and_as_downloaded(mini, parts, given):
    members = {
        "books/README.TXT": b"Each chapter has its .flac files.\n",
        "books/SPEAKERS.TXT": b";ID |SEX| SUBSET\n7   | F | dev\n",
        "books/dev/7/9/7-9-0000.flac": flac(parts[0]),
        "books/dev/7/9/7-9.trans.txt": b"7-9-0000 THE KETTLE IS ON\n7-9-0001 FETCH TWO CUPS\n",
        "books/dev/7/9/7-9-0001.flac": flac(parts[1]),
    }
    tar("books.tar.gz", members.items())
    os.makedirs("books/dev/7/9")
    for name, data in members.items():
        Path(name).write_bytes(data)
    rows = encoded(mini, given, observer=noting(notes := []))
    assert column(rows, "text", "speaker") == [("THE KETTLE IS ON", "7"), ("FETCH TWO CUPS", "7")]
    assert_rows_are(mini, rows, parts[:2])
    assert ["SPEAKERS.TXT" in note for note in notes] == [True] * (not given.endswith("txt"))


def test_a_member_that_nemo_stored_in_another_codec_is_found_and_an_unnamed_one_told(mini, parts):
    tar("set/audio_0.tar", [("_a.flac", flac(parts[0])), ("_b.flac", flac(parts[1]))])
    manifest("set/tarred_audio_manifest.json", [{"audio_filepath": "_a.wav", "shard_id": 0}])
    assert_rows_are(mini, encoded(mini, "set", observer=noting(notes := [])), parts[:1])
    assert notes == ["set/audio_0.tar: left over, and not used: _b.flac (no row names them)"]


@pytest.mark.parametrize("folder", ["wav", "wavs"])
def test_pipers_speaker_is_never_taken_for_text(mini, parts, folder):
    record(f"set/{folder}/1.wav", parts[0])
    write("set/metadata.csv", "1|First one.")
    assert column(encoded(mini, "set"), "text") == ["First one."]
    write("set/metadata.csv", "1|anna|First one.")
    with pytest.raises(codec.FormatError, match="--columns id,speaker,text"):
        encoded(mini, "set")
    rows = encoded(mini, "set", columns=["id", "speaker", "text"])
    assert column(rows, "speaker", "text") == [("anna", "First one.")]


@pytest.mark.parametrize("root", ["{}/set/wavs", "wavs", "set/wavs/"])
def test_fairseq(mini, clips, root):
    entries = (f"{name}.wav\t{len(clip)}" for name, clip in zip("abc", clips, strict=True))
    write("set/train.tsv", root.format(os.getcwd()), *entries)
    write("set/train.wrd", *TEXTS)
    for given in ("set", "set/train.tsv"):
        rows = encoded(mini, given, observer=noting(notes := []))
        assert (column(rows, "text"), notes) == (TEXTS, [])
        assert_rows_are(mini, rows, clips)
    write("set/train.wrd", *TEXTS[:2])
    with pytest.raises(codec.FormatError, match=r"train\.wrd does not have one line for each"):
        encoded(mini, "set/train.tsv")
