"""Tables as corpora ship them and as people save them: read right, or refused by their cause."""

import csv
import gzip
import io
import json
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
    write,
)
from tonewire import codec
from tonewire.codec import files
from tonewire.codec.files.formats import rows as row_format

SENTENCES = ['"Hello," she said.', '"An open quote', 'and a closing one"', "Zoë, 007"]


@pytest.fixture
def voices(parts):
    rows = [["client_id", "path", "sentence"]]
    for n, (audio, sentence) in enumerate(zip(parts, SENTENCES, strict=True)):
        record(f"cv/clips/{n}.wav", audio)
        rows.append([f"00{n}", f"{n}.wav", sentence])
    return rows


def plain(rows, delimiter, ending="\n"):
    return "".join(delimiter.join(row) + ending for row in rows)


def spreadsheet(rows, delimiter, **options):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.tsv", lambda rows: plain(rows, "\t")),
        ("a.tsv", lambda rows: "\ufeff" + plain(rows, "\t", "\r\n")),
        ("a.csv", lambda rows: plain(rows, "|")),
        ("a.txt", lambda rows: spreadsheet(rows, "\t", quoting=csv.QUOTE_ALL)),
        ("a.csv", lambda rows: "\ufeff" + spreadsheet(rows, ",")),
        ("a.csv", lambda rows: spreadsheet(rows, ",", quoting=csv.QUOTE_ALL)),
        ("a.CSV", lambda rows: "sep=;\n" + spreadsheet([*rows, [""] * 3], ";")),
        ("a.csv", lambda rows: spreadsheet([["My corpus", "", ""], [], *rows], ",")),
    ],
)
def test_common_voice_as_it_ships_and_as_spreadsheets_save_it(mini, parts, voices, name, save):
    Path("cv", name).write_bytes(save(voices).encode())
    found = encoded(mini, f"cv/{name}")
    assert column(found, *voices[0]) == list(map(tuple, voices[1:]))
    assert found[3]["audio"] == "cv/clips/3.wav"
    assert_rows_are(mini, found, parts)


@pytest.mark.parametrize("delimiter", "\t|")
def test_a_quotation_across_rows_is_text_whatever_the_other_rows_have(mini, voices, delimiter):
    texts = ['"The kettle is on,', 'so fetch two cups."', '"""Later,"" said the cook."']
    rows = [["audio_file", "text"], *([f"{n}.wav", text] for n, text in enumerate(texts))]
    Path("cv/t.csv").write_text(plain(rows, delimiter))
    assert column(encoded(mini, "cv/t.csv"), "text") == texts


@pytest.mark.parametrize(
    ("text", "as_text", "as_csv"),
    [
        ('path,text\n0.wav,"One\n1.wav,two"\n', ['"One', 'two"'], ["One\n1.wav,two"]),
        ('path\ttext\n0.wav\t"""Hi"" there"\n', ['"""Hi"" there"'], ['"Hi" there']),
        ('path\ttext\r\n0.wav\t"Hi, you"\r\n', ['"Hi, you"'], ["Hi, you"]),
    ],
)
def test_quotes_that_can_be_read_both_ways_are_asked_about(mini, voices, text, as_text, as_csv):
    Path("cv/t.txt").write_bytes(text.encode())
    with pytest.raises(codec.FormatError, match=r"line 2: .*--quoting none.*--quoting csv"):
        encoded(mini, "cv/t.txt")
    assert column(encoded(mini, "cv/t.txt", quoting="none"), "text") == as_text
    assert column(encoded(mini, "cv/t.txt", quoting="csv"), "text") == as_csv


def test_a_csv_cell_may_hold_several_lines(mini, voices):
    write("cv/t.csv", "text,path", '"One,', 'two",0.wav')
    assert column(encoded(mini, "cv/t.csv"), "text") == ["One,\ntwo"]


@pytest.mark.parametrize("name", ["path", "file_name", "wav", "recording"])
def test_json_finds_its_column_as_a_csv_does(mini, parts, name):
    record("a.wav", parts[0])
    manifest("m.jsonl", [{name: "a.wav", "text": "Hello."}])
    assert_rows_are(mini, encoded(mini, "m.jsonl"), parts[:1])


def test_a_column_and_a_root_can_be_named(mini, speech):
    record("far/a.wav", speech[:9000])
    write("t.csv", "noisy;clean;Offset;Duration", "b.wav;a.wav;0,25;0,125")
    with pytest.raises(codec.FormatError, match=r'each of "noisy" and "clean".*"offset".*-column'):
        files.encode_files(mini, ["t.csv"])
    (error,) = errors(mini, "t.csv", audio_column="clean")
    assert error.startswith("t.csv: line 2: a.wav: No such file or directory (--audio-root")
    rows = encoded(mini, "t.csv", audio_column="clean", audio_root="far")
    assert_rows_are(mini, rows, [speech[4000:6000]])


@pytest.mark.parametrize(
    ("names", "values", "options"),
    [
        ("start_time end_time", "1 2", {}),
        ("start duration", "1 1", {}),
        ("Start End duration", "1.0 2.0 3.0", {}),
        ("begin_time end_time", "0:01 00:00:02.0", {}),
        ("offset end", "1 2", {}),
        ("offset duration", "1,0 1,000", {}),
        ("onset offset", "1 2", {}),
        ("segmentStart segmentEnd", "1 2", {}),
        ("starttime endtime", "1 2", {}),
        ("Start(ms) End(ms)", "1000 2000", {}),
        ("start_ms end_ms", "1000 2000", {}),
        ("start_sample end_sample", "16000 32000", {}),
        ("start end", "1000 2000", {"times": "ms"}),
        ("start stop", "16000 32000", {"times": "samples"}),
    ],
)
def test_a_segment_under_any_usual_names(mini, speech, names, values, options):
    record("a.wav", speech[:48000])
    write("t.tsv", "\t".join(["path", *names.split()]), "\t".join(["a.wav", *values.split()]))
    assert_rows_are(mini, encoded(mini, "t.tsv", **options), [speech[16000:32000]])


@pytest.mark.parametrize("times", [{"start": 61.5, "end": 61.7}, {"start": 0.1, "end": 0.9}])
def test_times_from_a_longer_source_do_not_cut_a_clip_in_silence(mini, parts, times):
    record("a.wav", parts[0])
    manifest("m.jsonl", [{"audio": "a.wav"} | times])
    (error,) = errors(mini, "m.jsonl")
    assert '"start" and "end" were read as seconds' in error
    assert "--times none" in error
    assert_rows_are(mini, encoded(mini, "m.jsonl", times="none"), parts[:1])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", b"id,text\n1,hi\n", 'no column holds audio; its columns are "id", "text"'),
        ("t.csv", b"path,path\na.wav,b.wav\n", 'two columns are named "path"'),
        ("t.csv", b"path,text\na.wav,one, two\n", "line 2: has 3 cells"),
        ("t.csv", b'path,text\na.wav,"one\nb.wav,two\n', "line 2: a quote does not close"),
        ("t.csv", b"path,text\na.wav,\xe9\n", "line 2: not UTF-8"),
        ("t.csv", "path\na.wav\n".encode("utf-16"), "line 1: .*UTF-16.*save it as UTF-8"),
        ("t.csv", b"path,text\n", "no lines"),
        ("t.csv", b"path,end\na.wav,2\n", 'the meaning of "end".*--times none'),
        ("t.csv", b"path,start_frame,end_frame\na.wav,1,2\n", '"start_frame" may cut.*--times'),
        ("t.csv", b"path,from,to\na.wav,1,2\n", '"from" may cut'),
        ("t.jsonl", b'{"audio": "a.wav", "segments": [{"start": 1}]}', '"segments" may cut'),
        ("t.json", b'{"dataset": "Giga", "audios": [{"path": "a.opus"}]}', "lhotse prepare"),
        ("t.json", b'{\n"dataset": "Giga",\n"audios": []}', "lhotse prepare"),
        ("t.csv", b"path,start\na.wav,1\n", 'the meaning of "start".*--times none'),
        ("t.tsv", b"path\toffset\na.wav\t1,500\n", "decimals or thousands"),
        ("t.txt", b"My corpus||\na.wav|1|one\n", "has no header"),
        ("t.txt", b"a.wav|one\nb.wav|two|three\n", "line 2: has 3 cells"),
        ("t.json", b'[{"audio": "a.wav"},\n{"audio": "b.wav"}', "line 2: not whole JSON"),
        ("t.json", b'[{"audio": "a.wav"}]\n[{"audio": "b.wav"}]', "line 2: not whole JSON"),
        ("t.json", b'[{"audio": "a.wav"}, 3]', "item 2: expected a JSON object"),
        ("t.json", b"[" * 100_000, "too deep"),
        (
            "t.jsonl.gz",
            gzip.compress(b'{"audio": "a.wav"}\n', mtime=0)[:-5],
            "not a whole gzip file",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_or_ambiguous_table_is_refused_before_any_work(mini, name, text, cause):
    Path(name).write_bytes(text)
    with pytest.raises(codec.FormatError, match=f"^{name}: .*{cause}"):
        files.encode_files(mini, [name])


def test_a_line_past_the_limit_is_refused(mini, monkeypatch):
    monkeypatch.setattr(row_format, "MAX_ROW_CHARACTERS", 1 << 20)
    row = json.dumps({"audio": "a.wav", "text": " " * (1 << 20)})
    Path("m.jsonl.gz").write_bytes(gzip.compress(row.encode()))
    with pytest.raises(codec.FormatError, match="line 1: is longer than the limit of 1 MiB"):
        files.encode_files(mini, ["m.jsonl.gz"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.txt", '"a"|"NaN, ""one"""'),
        ("m.txt", 'a|NaN, "one"|'),
        ("m.txt", '"wavs/a.wav"|"NaN, ""one"""'),
        ("m.csv", 'ID,START,STOP,WAV,text\na,0,3000,wavs/a.wav,"NaN, ""one"""'),
        ("m.json", json.dumps([{"audio": "wavs/a.wav", "text": 'NaN, "one"', "offset": np.nan}])),
    ],
)
def test_other_lists_as_spreadsheets_and_python_save_them(mini, parts, name, text):
    record("wavs/a.wav", parts[0])
    write(name, text)
    assert column(encoded(mini, name), "text", "audio_samples") == [('NaN, "one"', 3000)]


def test_a_times_size_does_not_choose_its_unit(mini, speech):
    record("long.wav", np.zeros(101_000), 1000)
    write("t.csv", "path,start,end", "long.wav,0,100")
    assert column(encoded(mini, "t.csv"), "audio_samples") == [100_000]
    write("t.csv", "path,start,end", "long.wav,0,2000")
    assert "read as seconds: say --times" in errors(mini, "t.csv")[0]
    write("t.csv", "ID,duration,wav,start,stop", "a,2,long.wav,1,3")
    assert "2 samples are no segment" in errors(mini, "t.csv")[0]


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("ID,audio_path,begin_time,end_time,duration", "a,a.wav,0.2,0.5,0.3"),
        ("ID,duration,start,wav", "a,0.3,0.2,$data_root/a.wav"),
        ("ID,duration,wav,start_seg,end_seg", "a,9.0,a.wav,0.2,0.5"),
    ],
)
def test_speechbrains_other_times_cut_too(mini, speech, header, line):
    record("a.wav", speech[:16000])
    write("t.csv", header, line)
    assert_rows_are(mini, encoded(mini, "t.csv"), [speech[3200:8000]])


@pytest.mark.parametrize("header", ["ID,duration,start,stop,channel,wav", "id,x,y,z,Channel,path"])
@pytest.mark.parametrize(
    ("names", "first"), [("A B", None), ("left Right", None), ("0 1", 0), ("1 2", "1")]
)
def test_a_column_chooses_each_talker(mini, parts, header, names, first):
    sides = [parts[0], parts[1][:3000]]
    record("call.wav", np.hstack(sides))
    write("t.csv", header, *(f"{name},0.2,0,3000,{name},call.wav" for name in names.split()))
    assert_rows_are(mini, encoded(mini, "t.csv", first_channel=first), sides)


def test_a_channels_number_is_not_guessed_at_and_a_name_chooses_nothing(mini, parts):
    record("call.wav", np.hstack([parts[0], parts[1][:3000]]))
    record("mono.wav", parts[0])
    write("t.csv", "path,channel", "call.wav,1", "mono.wav,1", "call.wav,Tea TV", "mono.wav,B")
    unsure, mono, named, absent = errors(mini, "t.csv")
    assert "--first-channel 0 or 1" in unsure
    assert (mono, named) == (None, None)
    assert "channel must be" in absent
    assert errors(mini, "t.csv", first_channel="none") == [None] * 4


def test_embedded_audio_that_its_times_have_yet_to_cut_is_not_taken_whole(mini, speech):
    def row(samples):
        return {"audio": {"bytes": flac(speech[:samples]), "path": None}, "start": 1.0, "end": 1.5}

    pq.write_table(pa.Table.from_pylist([row(8000), row(40000)]), "t.parquet")
    cut, uncut = errors(mini, "t.parquet")
    assert (cut, "longer than the 0.5 s between its times" in uncut) == (None, True)
    errors(mini, "t.parquet", times="seconds")
    assert_rows_are(mini, lines("out.jsonl"), [speech[16000:24000]])


def test_rows_that_nemo_marks_are_left_out_and_told(mini, parts):
    record("set/a.wav", parts[0])
    record("set/b.wav", parts[1])
    marks = [("a", "noisy"), ("gone", True), ("b", ""), ("b", 0)]
    manifest("set/m.json", [{"audio_filepath": f"{n}.wav", "_skipme": m} for n, m in marks])
    for given in ("set", "set/m.json"):
        rows = encoded(mini, given, observer=noting(notes := []))
        assert_rows_are(mini, rows, [parts[1]] * 2)
        assert notes == ["set/m.json: _skipme leaves out 2 of its rows, such as line 1 (noisy)"]


@pytest.mark.parametrize("unit", ["ms", "samples"])
def test_a_clock_time_is_never_read_in_another_unit(mini, speech, unit):
    record("a.wav", speech)
    Path("t.csv").write_text("audio,start,end\na.wav,0:00,2:00\n")
    (outcome,) = files.encode_files(mini, ["t.csv"], times=unit)
    assert f"a clock time is no count of {unit}" in str(outcome.error)
