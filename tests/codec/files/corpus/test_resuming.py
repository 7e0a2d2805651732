"""What a rerun may call done."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from file_helpers import column, lines, manifest, noting, record, states, tree, write
from helpers import failure
from tonewire import codec
from tonewire.codec import EntropyCoder, files
from tonewire.codec.files.corpus.store import STORE_FILE


@pytest.fixture
def corpus(speech):
    record("in/a.wav", speech[:3000])
    record("in/b.wav", speech[3000:9000])


def stop_in(name):
    def progress(source, *_):
        if source.name == name:
            raise KeyboardInterrupt

    observer = files.Observer()
    observer.progress = progress
    return observer


@pytest.mark.usefixtures("corpus")
def test_a_file_that_another_hand_put_there_is_neither_done_nor_replaced(mini):
    with pytest.raises(KeyboardInterrupt):
        list(files.encode_files(mini, ["in"], "out", observer=stop_in("b.wav")))
    files.encode_file(mini, "in/b.wav", "out/b.twr", codebooks=4)
    assert states(files.encode_files(mini, ["in"], "out")) == ["skipped", "failed"]
    assert files.file_info("out/b.twr").header.codebooks == 4
    assert sorted(os.listdir("out")) == [STORE_FILE, "a.twr", "b.twr"]


@pytest.mark.usefixtures("corpus")
@pytest.mark.parametrize("codes", ["twr", "t.jsonl"])
def test_audio_is_not_done_once_the_decoder_has_changed(mini, tuned_decoder, codes):
    list(files.encode_files(mini, ["in"], codes))
    assert states(files.decode_files([codes], "out", mini)) == ["done"] * 2
    assert states(files.decode_files([codes], "out", mini)) == ["skipped"] * 2
    assert states(files.decode_files([codes], "out", mini, rate=8000)) == ["failed"] * 2
    outcome, _ = files.decode_files([codes], "out", tuned_decoder)
    assert "from another source, model" in str(outcome.error)


@pytest.mark.usefixtures("corpus")
def test_an_unfinished_table_is_replaced_only_by_its_own_rerun(mini, speech):
    Path("m.jsonl").write_text('{"audio": "in/a.wav"}\n{"audio": "in/c.wav"}')
    assert states(files.encode_files(mini, ["m.jsonl"], "t.jsonl")) == ["done", "failed"]
    for inputs, options in [(["in"], {}), (["m.jsonl"], {"codebooks": 4})]:
        with pytest.raises(codec.FileError, match="--force"):
            list(files.encode_files(mini, inputs, "t.jsonl", **options))
    record("in/c.wav", speech[:100])
    assert states(files.encode_files(mini, ["m.jsonl"], "t.jsonl")) == ["skipped", "done"]
    assert states(files.encode_files(mini, ["m.jsonl"], "t.jsonl")) == ["skipped"] * 2
    assert sorted(os.listdir()) == [f".t.jsonl{STORE_FILE}", "in", "m.jsonl", "t.jsonl"]
    Path("t.jsonl").write_text("edited")
    with pytest.raises(codec.FileError, match="--force"):
        list(files.encode_files(mini, ["m.jsonl"], "t.jsonl"))


@pytest.mark.parametrize("table", ["t.jsonl", "t.parquet"])
def test_segments_resume(mini, speech, table):
    record("a.wav", speech)
    rows = [{"audio": "a.wav", "offset": n / 2, "duration": 0.1} for n in range(6)]
    Path("m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    stopped = files.Observer()
    calls = iter(range(2))
    stopped.progress = lambda *_: next(calls, None) is None and stop_in("").progress(Path())
    with pytest.raises(KeyboardInterrupt):
        list(files.encode_files(mini, ["m.jsonl"], table, observer=stopped))
    assert not os.path.exists(table)
    assert states(files.encode_files(mini, ["m.jsonl"], table)) == ["skipped"] * 2 + ["done"] * 4


@pytest.mark.usefixtures("corpus")
@pytest.mark.parametrize("format", ["twr", "npy"])
def test_a_folder_never_mixes_two_encoders(mini, tuned_encoder, tuned_decoder, parts, format):
    def encode(model, source="in", **options):
        return states(files.encode_files(model, [source], "out", format=format, **options))

    assert tuned_encoder.fingerprint == mini.fingerprint
    assert encode(mini) == ["done"] * 2
    assert encode(tuned_decoder) == ["skipped"] * 2
    record("in/0.wav", parts[0])
    record("more/c.wav", parts[1])
    assert encode(tuned_encoder) == ["failed"] * 3
    assert encode(tuned_encoder, "more") == ["failed"]
    assert tree("out") == [f"a.{format}", f"b.{format}"]
    assert encode(tuned_encoder, force=True) == ["done"] * 3
    assert encode(tuned_encoder, "more") == ["done"]


@pytest.mark.usefixtures("corpus")
def test_a_table_never_mixes_two_encoders(mini, tuned_encoder, parts):
    list(files.encode_files(mini, ["in"], "whole.jsonl"))
    with pytest.raises(codec.FileError, match="from another source, model"):
        list(files.encode_files(tuned_encoder, ["in"], "whole.jsonl"))
    with pytest.raises(KeyboardInterrupt):
        list(files.encode_files(mini, ["in"], "t.jsonl", observer=stop_in("b.wav")))
    assert states(files.encode_files(tuned_encoder, ["in"], "t.jsonl")) == ["done"] * 2
    ours, stock = (column(lines(name), "audio_codes")[0] for name in ("t.jsonl", "whole.jsonl"))
    assert ours != stock


@pytest.mark.usefixtures("corpus")
@pytest.mark.parametrize(("output", "format"), [("out", "npy"), ("t.jsonl", None)])
def test_a_rerun_never_cuts_rows_from_a_table(mini, output, format):
    def encode(**options):
        return states(files.encode_files(mini, ["m.csv"], output, format=format, **options))

    write("m.csv", "path,text", "in/a.wav,One.", "in/b.wav,Two.", "in/late.wav,Three.")
    assert encode() == ["done", "done", "failed"]
    table = Path("out/metadata.jsonl" if format else output)
    before = table.read_bytes()
    os.rename("in/b.wav", "in/late.wav")
    assert encode(observer=noting(notes := [])) == [
        "skipped",
        "failed",
        "skipped",
    ]
    assert notes == [f"{table}: is kept, since a new one would lack 1 of its rows"]
    write("m.csv", "path,text", "in/a.wav,One.")
    with pytest.raises(
        codec.FileError, match=r"would lack 1 of its rows; delete it, or use --force"
    ):
        encode()
    assert table.read_bytes() == before


@pytest.mark.usefixtures("corpus")
@pytest.mark.parametrize("output", ["out", "t.jsonl"])
def test_a_second_run_onto_one_output_is_refused(mini, output):
    first = iter(files.encode_files(mini, ["in"], output))
    next(first)
    command = ["encode", "in", "-o", output, "--model", "mini", "--force"]
    assert f"{output}: another run is writing it" in failure(*command)
    with pytest.raises(codec.FileError, match="another run is writing it"):
        list(files.encode_files(mini, ["in"], output))
    assert states(first) == ["done"]
    assert states(files.encode_files(mini, ["in"], output)) == ["skipped"] * 2


@pytest.mark.parametrize("step", ["encode", "copy", "to_codes"])
def test_entropy_coding_can_be_stopped_between_blocks(mini, speech, monkeypatch, step):
    for name in "ab":
        record(f"in/{name}.wav", np.tile(speech, (3, 1)))
    if step != "encode":
        list(files.encode_files(mini, ["in"], "twr", codebooks=2, entropy=True))
    blocks = []
    method = "encode" if step == "encode" else "decode"
    real = getattr(EntropyCoder, method)
    monkeypatch.setattr(EntropyCoder, method, lambda *a: blocks.append(1) or real(*a))
    stopped = files.Observer()
    stopped.progress = lambda *_: blocks and stop_in("").progress(Path())
    if step == "to_codes":
        batch = files.decode_files(["twr"], "out", format="npy", observer=stopped)
    else:
        source, entropy = ("in", True) if step == "encode" else ("twr", False)
        batch = files.encode_files(
            mini, [source], "out", codebooks=2, entropy=entropy, observer=stopped
        )
    with pytest.raises(KeyboardInterrupt):
        list(batch)
    assert len(blocks) == 1  # of 3


KILLED_RUN = """
import os, signal, sqlite3, sys
from tonewire import codec
from tonewire.codec.files.formats import parquet

def step():
    '''Before and after each change that reaches the disk.'''
    global steps
    if (steps := steps - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)

def connect(path, *arguments, real=sqlite3.connect, **options):
    database = real(path, *arguments, **options)
    if path:
        database.set_trace_callback(lambda query: query.startswith("SELECT") or step())
    return database

steps = -1
sqlite3.connect = connect
sys.addaudithook(lambda event, _: event in ("os.link", "os.rename", "os.remove") and step())
model = codec.load("mini", threads=1)
output, format = sys.argv[1:]
for moment in range(1, 999):
    if (child := os.fork()) == 0:
        steps = moment
        source = "m.jsonl" if format != "twr" else "in"
        list(codec.files.encode_files(model, [source], f"{moment}/{output}", format=format))
        os._exit(0)
    if os.waitpid(child, 0)[1] == 0:
        break
print(moment)
"""


@pytest.mark.long
@pytest.mark.usefixtures("corpus")
@pytest.mark.parametrize(
    ("output", "format"), [("t.parquet", "parquet"), ("out", "npy"), ("out", "twr")]
)
def test_a_kill_at_any_step_resumes_to_the_same_output(mini, output, format):
    rows = [{"audio": "in/b.wav", "offset": n / 10, "duration": 0.1} for n in range(2)]
    manifest("m.jsonl", [rows[1], {"audio": "in/a.wav"}, rows[0]])
    moments = int(subprocess.check_output([sys.executable, "-c", KILLED_RUN, output, format]))
    assert moments > 10

    def contents(moment):
        return {name: Path(str(moment), name).read_bytes() for name in tree(str(moment))}

    source = "m.jsonl" if format != "twr" else "in"
    for moment in range(1, moments):
        batch = files.encode_files(mini, [source], f"{moment}/{output}", format=format)
        assert "failed" not in states(batch)
        assert contents(moment) == contents(moments)


def test_no_inputs_are_no_work(mini):
    assert [*files.encode_files(mini, []), *files.decode_files([])] == []
