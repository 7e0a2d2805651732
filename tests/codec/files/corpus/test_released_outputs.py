"""Reruns on what three releases really wrote, in tests/golden/resume-records.

Each was run in that folder with `--model mini`, into `first/`, `second/` or `third/`, on the inputs
that the tests pair with each output. The outputs called `killed` had a SIGKILL after one row.
"""

import shutil
from pathlib import Path

import pytest

from file_helpers import column, lines, manifest, states, tree, write
from helpers import GOLDEN
from tonewire import codec
from tonewire.codec import files
from tonewire.codec.files.corpus import job

RELEASES = ["first", "second", "third"]
FINISHED = [
    *(("audio", f"{release}/twr", {}) for release in RELEASES),
    *(("whole.jsonl", f"{release}/whole.jsonl", {}) for release in RELEASES),
    *(("voices.tsv", f"{release}/voices.parquet", {}) for release in RELEASES[1:]),
    *(("whole.jsonl", f"{release}/npy", {"format": "npy"}) for release in RELEASES[1:]),
    ("segments.jsonl", "second/segments.jsonl", {}),
]


@pytest.fixture(autouse=True)
def _records(in_own_folder):
    shutil.copytree(GOLDEN / "resume-records", ".", dirs_exist_ok=True)


def contents():
    return {name: Path(name).read_bytes() for name in tree(".") if "/." not in name}


@pytest.mark.parametrize(("source", "output", "options"), FINISHED)
def test_finished_work_is_done_and_is_compared_only_once(
    mini, monkeypatch, source, output, options
):
    before = contents()
    for _ in range(2):
        assert states(files.encode_files(mini, [source], output, **options)) == ["skipped"] * 2
        monkeypatch.setattr(job, "drain_encoders", lambda encoders: 1 / 0)
    assert contents() == before


@pytest.mark.parametrize(("source", "output", "options"), FINISHED)
def test_it_is_not_done_for_a_fine_tuned_encoder(tuned_encoder, source, output, options):
    before = contents()
    batch = files.encode_files(tuned_encoder, [source], output, **options)
    if Path(output).is_dir():
        assert states(batch) == ["failed"] * 2
    else:
        with pytest.raises(codec.FileError, match="from another source, model"):
            states(batch)
    assert contents() == before


@pytest.mark.parametrize("release", RELEASES)
def test_another_setting_or_source_is_not_done(mini, release):
    twr = f"{release}/twr"
    assert states(files.encode_files(mini, ["audio"], twr, codebooks=8)) == ["failed"] * 2
    assert states(files.encode_files(mini, ["audio"], twr, entropy=True)) == ["failed"] * 2
    shutil.copy("audio/deep/b.flac", "audio/a.wav")
    assert states(files.encode_files(mini, ["audio"], twr)) == ["failed", "skipped"]
    with pytest.raises(codec.FileError, match="--force"):
        states(files.encode_files(mini, ["whole.jsonl"], f"{release}/whole.jsonl"))


@pytest.mark.parametrize(
    ("output", "options"),
    [
        *((f"{release}/partial.jsonl", {}) for release in RELEASES),
        *((f"{release}/partial", {"format": "npy"}) for release in RELEASES[1:]),
    ],
)
def test_an_unfinished_table_goes_on(mini, output, options):
    shutil.copy("audio/deep/b.flac", "late.wav")
    batch = files.encode_files(mini, ["partial.jsonl"], output, **options)
    assert states(batch) == ["skipped", "done"]
    table = Path(output, "metadata.jsonl") if options else Path(output)
    assert column(lines(table), "audio_samples") == [2400, 1600]
    assert not table.with_name(f".{table.name}.parts").exists()


def test_a_killed_run_ends_as_a_whole_one_did(mini):
    assert "failed" not in states(files.encode_files(mini, ["whole.jsonl"], "third/killed.jsonl"))
    batch = files.encode_files(mini, ["whole.jsonl"], "third/killed", format="npy")
    assert states(batch) == ["skipped", "done"]
    found = contents()
    assert found["third/killed.jsonl"] == found["third/whole.jsonl"]
    assert all(found[f"third/killed/{n}"] == found[f"third/npy/{n}"] for n in tree("third/npy"))


@pytest.mark.parametrize("release", RELEASES[:2])
def test_channels_that_a_release_let_cancel_are_not_done(mini, release):
    assert states(files.encode_files(mini, ["odd"], f"{release}/odd")) == ["failed", "skipped"]


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("segments.jsonl", "first/segments.jsonl"),
        ("headless.txt", "second/headless.jsonl"),
        ("rounded.jsonl", "second/rounded.jsonl"),
        ("segments.jsonl", "third/whole.jsonl"),
    ],
)
def test_a_table_that_was_read_otherwise_is_neither_done_nor_replaced(mini, source, output):
    before = contents()
    with pytest.raises(codec.FileError, match="--force"):
        states(files.encode_files(mini, [source], output))
    assert contents() == before


@pytest.mark.parametrize("edit", [{"text": "mended"}, {"score": 3}])
def test_a_table_that_was_edited_by_hand_is_kept(mini, edit):
    manifest("third/partial.jsonl", [lines("third/whole.jsonl")[0] | edit])
    with pytest.raises(codec.FileError, match="--force"):
        states(files.encode_files(mini, ["whole.jsonl"], "third/partial.jsonl"))


def test_an_old_table_gains_the_transcripts_that_are_now_read(mini):
    manifest(
        "t.jsonl",
        [
            {"audio": "audio/a.wav", "audio_codes": codes}
            for codes in column(lines("first/partial.jsonl"), "audio_codes")
        ],
    )
    write("audio/a.txt", "One.")
    assert states(files.encode_files(mini, ["audio"], "t.jsonl")) == ["skipped", "done"]
    assert lines("t.jsonl")[0]["text"] == "One."


@pytest.mark.parametrize("release", RELEASES)
def test_decoded_files_are_done_only_for_the_weights_that_made_them(mini, tuned_decoder, release):
    def decode(model):
        return states(files.decode_files([f"{release}/twr"], f"{release}/heard", model))

    assert decode(tuned_decoder) == ["failed"] * 2
    assert decode(mini) == ["skipped"] * 2


def test_a_tables_decoded_rows_are_done():
    rows = files.decode_files(["second/whole.jsonl"], "second/rows", format="npy")
    assert states(rows) == ["skipped"] * 2
