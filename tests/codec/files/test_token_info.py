"""`info` on tables and arrays of tokens."""

import json

import numpy as np
import pytest

from file_helpers import in_own_folder, manifest, record, write  # noqa: F401
from helpers import failure
from tonewire import codec
from tonewire.clients.cli import app
from tonewire.codec import files


def test_usage_and_entropy_leave_lost_frames_out():
    manifest("t.jsonl", [{"audio_codes": [[1, 7], [2, 7]]}, {"audio_codes": [[3, 7], [-1, -1]]}])
    np.save("a.npy", np.int16([[3, 7]]))
    found = files.token_info(["t.jsonl", "a.npy"])
    assert (found.rows, found.frames, found.lost_frames, found.seconds) == (3, 5, 1, None)
    assert found.models == {(None, None): 3}
    uses = [(use.used, use.entropy_bits, use.top_share) for use in found.codebooks]
    assert uses == [(3, 1.5, 0.5), (1, 0, 1)]


@pytest.mark.parametrize("output", ["t.parquet", "t.jsonl", "npy", "npy/metadata.jsonl"])
def test_the_command_reads_what_encode_wrote(mini, speech, capsys, output):
    record("in/a.wav", speech[:16000])
    record("in/b.wav", speech[:8000], 4000)
    write("in/a.txt", "One.")
    options = {"format": "npy"} if output.startswith("npy") else {}
    list(files.encode_files(mini, ["in"], output.partition("/")[0], codebooks=4, **options))
    assert app.run(["info", output, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["rows"], facts["hours"], len(facts["codebooks"])) == (2, 3 / 3600, 4)
    assert facts["models"] == [{"model": "mini", "fingerprint": mini.fingerprint, "rows": 2}]
    assert app.run(["info", output]) == 0
    assert "(3.0 s)\ncodes      39 frames of 4\n" in capsys.readouterr().out


def test_a_table_of_something_else_is_refused_by_its_line():
    manifest("t.jsonl", [{"audio_codes": [[1]]}, {"audio": "a.wav"}])
    with pytest.raises(codec.FormatError, match=r't\.jsonl: line 2: the field "audio_codes"'):
        files.token_info(["t.jsonl"])
    assert "described apart" in failure("info", "t.jsonl", "a.twr")


def test_an_index_may_name_tables_but_not_twr_files(mini, speech):
    record("in/a.wav", speech[:16000])
    write("in/a.txt", "One.")
    for format in ("jsonl", "twr"):
        list(files.encode_files(mini, ["in"], format, format=format))
    assert files.token_info(["jsonl/metadata.jsonl"]).seconds == 1
    with pytest.raises(codec.FormatError, match=r"a\.twr: is no table or array of tokens"):
        files.token_info(["twr/metadata.jsonl"])
