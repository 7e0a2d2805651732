"""What the tests of files and corpora share."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

from helpers import assert_same_codes, edited_checkpoint
from tonewire import codec
from tonewire.assets import MINI_FOLDER
from tonewire.codec import files


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """Importing this makes each test of a module run in an empty folder."""
    monkeypatch.chdir(tmp_path)


def noting(notes):
    observer = files.Observer()
    observer.note = notes.append
    return observer


def record(path, audio, rate=16000):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio, rate)


def states(batch):
    return ["failed" if o.error else "skipped" if o.skipped else "done" for o in batch]


def tree(folder):
    return sorted(
        p.relative_to(folder).as_posix() for p in Path(folder).rglob("[!.]*") if p.is_file()
    )


def lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def write(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes("".join(f"{line}\n" for line in lines).encode())


def manifest(path, rows):
    write(path, *map(json.dumps, rows))


def flac(audio):
    soundfile.write(buffer := io.BytesIO(), audio, 16000, format="FLAC")
    return buffer.getvalue()


def tar(path, members, **options):
    """`members` are (name, bytes), or (name, a link's type, its target)."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.endswith("gz") else "w", **options) as archive:
        for name, data, *target in members:
            info = tarfile.TarInfo(name)
            if target:
                info.type, info.linkname, data = data, target[0], b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def encoded(model, source, output="out.jsonl", **options):
    """The rows of a run in which none fails."""
    outcomes = list(files.encode_files(model, [source], output, force=True, **options))
    assert [outcome.error for outcome in outcomes] == [None] * len(outcomes)
    if output.endswith("jsonl"):
        return lines(output)
    import pyarrow.parquet as pq

    return pq.read_table(output).to_pylist()


def errors(model, source, **options):
    """Each row's failure as text, or None."""
    batch = files.encode_files(model, [source], "out.jsonl", force=True, **options)
    return [outcome.error and str(outcome.error) for outcome in batch]


def column(rows, *names):
    return [tuple(row[name] for name in names) if names[1:] else row[names[0]] for row in rows]


def assert_codes_of(model, row, audio, field="audio_codes"):
    assert_same_codes(np.array(row[field]), model.encode(audio))


def assert_rows_are(model, rows, recordings):
    assert column(rows, "audio_samples") == [len(audio) for audio in recordings]
    for row, audio in zip(rows, recordings, strict=True):
        assert_codes_of(model, row, audio)


@pytest.fixture
def parts(speech):
    """Four short clips, each of its own length."""
    return [speech[20000 * n :][: 3000 + 900 * n] for n in range(4)]


def _with_another(part, factory):
    def change(tensors):
        name = max(name for name in tensors if name.startswith(part) and "weight" in name)
        tensors[name] += 0.5 * np.roll(tensors[name], 1)

    folder = factory.mktemp("models") / "mini"
    return codec.load(edited_checkpoint(MINI_FOLDER, folder, tensors=change), threads=1)


@pytest.fixture(scope="module")
def tuned_encoder(tmp_path_factory):
    """Mini's name and fingerprint, and other codes."""
    return _with_another("encoder", tmp_path_factory)


@pytest.fixture(scope="module")
def tuned_decoder(tmp_path_factory):
    """Mini's name and codes, and another sound."""
    return _with_another("decoder", tmp_path_factory)
