"""Parquet and tar files that hold their audio."""

import gzip
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from file_helpers import (
    assert_codes_of,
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
)
from tonewire import codec
from tonewire.codec import files


@pytest.fixture
def sounds(parts):
    return [*map(flac, parts)]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_webdataset_in_any_order(mini, parts, sounds, name):
    members = {"./x/0.flac": sounds[0], "x/1.flac": sounds[1], "x/._0.flac": b"junk"}
    members |= {"x/0.txt": "é\n".encode(), "x/1.json": b'{"text": "b", "n": 2}', "x/2.txt": b"c"}
    tar(name, [("README.md", b"Two clips."), *members.items()])
    *_, mute = files.encode_files(mini, [name])
    assert str(mute.error) == f'{name}: x/2: has no audio in "audio"'
    first, second = rows = lines("a.codes.jsonl")
    assert first.items() >= {"__key__": "x/0", "audio": "x/0.flac", "text": "é"}.items()
    assert (second["text"], second["n"]) == ("b", 2)
    assert_rows_are(mini, rows, parts[:2])


def test_keys_that_repeat_or_differ_only_in_case_stay_apart(mini, parts, sounds):
    members = [("0.flac", sounds[0]), ("1.flac", sounds[1]), ("1.txt", b"two")]
    members += [
        ("0.txt", b"three"),
        ("0.flac", sounds[2]),
        ("0.FLAC", sounds[3]),
        ("0.TXT", b"four"),
    ]
    tar("a.tar", members)
    rows = encoded(mini, "a.tar")
    assert [row.get("text") for row in rows] == [None, "two", "three", "four"]
    assert_rows_are(mini, rows, parts)
    assert states(files.encode_files(mini, ["a.tar"], "out", format="npy")) == ["done"] * 4
    assert len({name.lower() for name in tree("out")}) == 5


def test_links_are_followed_within_the_archive_only(mini, parts, sounds):
    Path("outside.flac").write_bytes(sounds[0])
    links = [("x/1.flac", tarfile.SYMTYPE, "../0.flac"), ("x/2.flac", tarfile.LNKTYPE, "0.flac")]
    links += [("3.flac", tarfile.SYMTYPE, os.path.abspath("outside.flac"))]
    tar("a.tar", [("0.flac", sounds[1]), *links, ("4.flac", tarfile.SYMTYPE, "4.flac")])
    *fine, outside, loop = errors(mini, "a.tar")
    assert fine == [None] * 3
    assert all("which is not in the archive" in error for error in (outside, loop))
    assert_rows_are(mini, lines("out.jsonl"), [parts[1]] * 3)


def test_dots_in_names(mini, parts, sounds):
    tar("one.tar", [("take.1.flac", sounds[0]), ("take.1.txt", b"one"), ("bare", sounds[1])])
    rows = encoded(mini, "one.tar")
    assert rows[0]["text"] == "one"
    assert_rows_are(mini, rows, parts[:2])

    tar(
        "two.tar",
        [("take 1.5 a.flac", sounds[0]), ("take 1.5 b.flac", sounds[1]), ("take 1.5 b.txt", b"b")],
    )
    with pytest.raises(codec.FormatError, match=r"first dot.*--audio-column.*--layout audio"):
        encoded(mini, "two.tar")
    rows = encoded(mini, "two.tar", layout="audio")
    assert [row.get("text") for row in rows] == [None, "b"]
    assert_rows_are(mini, rows, parts[:2])
    assert_rows_are(mini, encoded(mini, "two.tar", audio_column="5 b.flac"), parts[1:2])


def test_a_name_that_is_not_utf8_leaves_its_column_text(mini, sounds):
    tar(
        "a.tar",
        [("café.flac", sounds[0]), ("b.flac", sounds[1])],
        encoding="latin-1",
        format=tarfile.GNU_FORMAT,
    )
    assert column(encoded(mini, "a.tar", "t.parquet"), "audio") == ["caf\\xe9.flac", "b.flac"]
    if sys.platform == "linux":
        os.mkdir("in")
        for name in (b"in/b.flac", b"in/caf\xe9.flac"):
            Path(os.fsdecode(name)).write_bytes(sounds[0])
        assert column(encoded(mini, "in", "t.parquet"), "audio") == [
            "in/b.flac",
            "in/caf\\xe9.flac",
        ]


@pytest.mark.parametrize("into_next", [0, 100, 700])
def test_a_tar_that_is_cut_short_fails(mini, sounds, into_next):
    tar("a.tar", [("0.flac", sounds[0]), ("1.flac", sounds[1])])
    with tarfile.open("a.tar") as archive:
        os.truncate("a.tar", archive.getmember("1.flac").offset + into_next)
    first, rest = errors(mini, "a.tar")
    assert first is None
    assert rest.startswith("a.tar: ")
    assert "not a whole tar file" in rest


@pytest.mark.parametrize(
    ("kind", "cause"), [(tarfile.REGTYPE, "the limit is 200 times"), (tarfile.XHDTYPE, "claims")]
)
def test_a_member_that_expands_hugely_is_refused_at_its_header(mini, kind, cause):
    header = tarfile.TarInfo("a.wav")
    header.type, header.size = kind, 1 << 32
    Path("a.tar.gz").write_bytes(gzip.compress(header.tobuf(tarfile.GNU_FORMAT) + bytes(1 << 20)))
    (error,) = errors(mini, "a.tar.gz")
    assert cause in error


def test_parquet_that_expands_hugely_is_refused_by_its_footer(mini):
    zeros = pa.ListArray.from_arrays([0, 10**7], np.zeros(10**7, np.int8))
    pq.write_table(pa.table({"path": ["a.wav"], "zeros": zeros}), "a.parquet")
    (error,) = errors(mini, "a.parquet")
    assert "the limit is 200 times" in error


def test_a_folder_of_parquet_shards_with_embedded_audio(mini, parts, sounds):
    os.makedirs("hub/data")
    for shard in (0, 1):
        audio = [{"bytes": sounds[n], "path": f"s{shard}/{n}.flac"} for n in (shard, shard + 2)]
        columns = {"path": ["/gone.mp3"] * 2, "audio": audio, "age": pa.array([None, 7], pa.int8())}
        pq.write_table(
            pa.table(columns | {"begin_time": [9.5] * 2}), f"hub/data/train-{shard}.parquet"
        )
    rows = encoded(mini, "hub", "all.parquet", jobs=2)
    assert column(rows, "audio") == [f"s{n % 2}/{n}.flac" for n in (0, 2, 1, 3)]
    assert_rows_are(mini, rows, [parts[n] for n in (0, 2, 1, 3)])
    assert pq.read_schema("all.parquet").field("age").type == pa.int8()

    assert states(files.decode_files(["all.parquet"], "back")) == ["done"] * 4
    assert soundfile.info("back/s1/3.decoded.wav").frames == len(parts[3])
    Path("hub/data/train-2.parquet").write_bytes(b"PAR1 and no more")
    assert states(files.encode_files(mini, ["hub"], "each")) == ["done"] * 4 + ["failed"]
    assert tree("each") == ["data/train-0.codes.parquet", "data/train-1.codes.parquet"]


WITHOUT_PANDAS = """
import sys

class NoPandas:
    def find_spec(name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoPandas)
from tonewire import codec
for output in ("t.parquet", "t.jsonl"):
    (outcome,) = codec.files.encode_files(codec.load("mini"), ["in.parquet"], output)
    assert outcome.error is None, outcome.error
"""


def test_pictures_and_nanoseconds_are_kept_without_pandas(sounds):
    moment = 1_700_000_000_123_456_789
    others = {
        "image": [{"bytes": b"\x89PNG", "path": None}],
        "at": pa.array([moment], pa.timestamp("ns")),
        "zoned": pa.array(
            [[{"at": moment}]], pa.list_(pa.struct({"at": pa.timestamp("ns", "UTC")}))
        ),
        "took": pa.array([1001], pa.duration("ns")),
    }
    pq.write_table(pa.table({"audio": [{"bytes": sounds[0], "path": None}]} | others), "in.parquet")
    subprocess.run([sys.executable, "-c", WITHOUT_PANDAS], check=True)
    assert pq.read_table("t.parquet", columns=[*others]).equals(pa.table(others))
    (row,) = lines("t.jsonl")
    assert (row["image"]["bytes"], row["at"]) == ("iVBORw==", "2023-11-14 22:13:20.123456789")


@pytest.mark.long
def test_datasets_loads_our_parquet_whatever_the_fields(mini, parts, tmp_path):
    import datasets

    record("a.wav", parts[0])
    record("b.wav", parts[1])
    one = {"audio": "a.wav", "score": 1, "mixed": "x", "tags": [], "empty": {}}
    other = {"audio": "b.wav", "score": 0.5, "mixed": [1], "tags": ["t"], "ref_audio": "a.wav"}
    manifest("m.jsonl", [one, other])
    encoded(mini, "m.jsonl", "t.parquet", observer=noting(notes := []))
    first, second = datasets.Dataset.from_parquet("t.parquet", cache_dir=tmp_path / "cache")
    assert [second[name] for name in ("score", "mixed", "tags")] == [0.5, "[1]", ["t"]]
    assert (first["ref_audio_codes"], first["codec_model"]) == (None, "mini")
    assert_codes_of(mini, second, parts[1])
    assert_codes_of(mini, second, parts[0], "ref_audio_codes")
    assert [note.split()[0] for note in notes] == ['"empty"', '"mixed"']


@pytest.mark.long
def test_class_labels_keep_their_names(mini, parts, tmp_path):
    import datasets

    record("a.wav", parts[0])
    source = datasets.Dataset.from_dict({"path": ["a.wav"], "who": [1]})
    source.cast_column("who", datasets.ClassLabel(names=["x", "y"])).to_parquet("in.parquet")
    encoded(mini, "in.parquet", "t.parquet")
    table = datasets.Dataset.from_parquet("t.parquet", cache_dir=tmp_path / "cache")
    assert table.features["who"].int2str(table[0]["who"]) == "y"


def test_members_with_one_name_are_each_cut_from_their_own_audio(mini, speech):
    first, second = speech[:32000], speech[32000:64000]
    times = ("0.json", b'{"start": 1.0, "end": 1.25}')
    tar("a.tar", [("0.flac", flac(first)), times, ("0.flac", flac(second)), times])
    rows = encoded(mini, "a.tar", times="seconds")
    assert_rows_are(mini, rows, [first[16000:20000], second[16000:20000]])
