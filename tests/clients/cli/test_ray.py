"""`encode --ray` on a real local Ray."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

from file_helpers import tuned_encoder  # noqa: F401
from helpers import assert_same_codes, run, started, wait_until
from tonewire import codec
from tonewire.codec.files.corpus.cluster import RayCluster, TonewireWorker, actors_that_fit


def descendants(pid):
    table = subprocess.check_output(["ps", "-wweo", "pid=,ppid=,args="], text=True).splitlines()
    rows, found = [line.split(None, 2) for line in table], {str(pid): ""}
    while new := {p: title for p, parent, title in rows if parent in found and p not in found}:
        found |= new
    return found


@pytest.mark.long
def test_a_killed_actor_costs_nothing_and_the_tokens_equal_a_plain_runs(speech, tmp_path):
    corpus = tmp_path / "corpus"
    (corpus / "deep").mkdir(parents=True)
    for n in range(8):
        soundfile.write(corpus / "deep" / f"{n}.flac", np.tile(speech[n * 999 :], (8, 1)), 16000)
    (corpus / "broken.wav").write_text("oops")
    command = ["encode", "corpus", "--model", "mini", "--format", "npy", "-o"]
    run(*command, "plain", ok=False, cwd=tmp_path)

    with started(*command, "ray", "--ray", "local", cwd=tmp_path, text=True) as process:

        def kill_a_busy_actor():
            ours = descendants(process.pid).items()
            busy = [pid for pid, title in ours if title.startswith("ray::TonewireWorker.encode")]
            return busy and not os.kill(int(busy[0]), signal.SIGKILL)

        wait_until(kill_a_busy_actor, 120)
        if sys.platform == "linux":  # this config keeps Ray from asking for cloud metadata
            (reporter,) = (
                p for p, title in descendants(process.pid).items() if "dashboard.py" in title
            )
            environment = Path(f"/proc/{reporter}/environ").read_text().split("\0")
            (home,) = (entry[5:] for entry in environment if entry.startswith("HOME="))
            assert Path(home, "ray_bootstrap_config.yaml").exists()
        report = process.stderr.read()
        assert process.wait() == 1
    assert "broken.wav" in report
    assert "8 encoded, 0 already done, 1 failed" in report
    assert "Traceback" not in report
    for n in range(8):
        ours, plain = (tmp_path / side / "deep" / f"{n}.npy" for side in ("ray", "plain"))
        assert ours.read_bytes() == plain.read_bytes()

    (tmp_path / "ray" / "deep" / "3.npy").unlink()
    (corpus / "broken.wav").unlink()
    assert "1 encoded, 7 already done" in run(*command, "ray", cwd=tmp_path).stderr


LOCAL_RUN = """
import os, sys
from pathlib import Path
from tonewire import codec
from tonewire.codec.files import RayCluster, encode_files

model = codec.load(sys.argv[1])
with RayCluster("local", sys.argv[1], actors=99) as cluster:
    table = Path("~/t.parquet").expanduser()
    outcomes = encode_files(model, ["m.jsonl"], table, codebooks=32, cluster=cluster)
    print([outcome.error for outcome in outcomes], cluster.actors <= os.cpu_count())
"""


@pytest.mark.long
def test_a_table_under_the_home_folder_with_wide_codes(small_mimi, speech, tmp_path):
    soundfile.write(tmp_path / "a.wav", speech, 16000)
    rows = ({"audio": "a.wav", "offset": n, "duration": 0.5} for n in range(3))
    (tmp_path / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    done = subprocess.run(
        [sys.executable, "-c", LOCAL_RUN, small_mimi],
        cwd=tmp_path,
        env=os.environ | {"HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "[None, None, None] True\n", done.stderr
    codes = pq.read_table(tmp_path / "t.parquet")["audio_codes"][2].as_py()
    expected = codec.load(small_mimi).encode(speech[32000:40000], 32, sample_rate=16000)
    assert_same_codes(np.array(codes), expected)


def test_actors_are_counted_node_by_node():
    def node(cpus, gpus=0, alive=True):
        return {"Alive": alive, "Resources": {"CPU": cpus} | ({"GPU": gpus} if gpus else {})}

    assert actors_that_fit([node(3), node(3), node(8, alive=False)], cpus=2, gpus=0) == 2
    assert actors_that_fit([node(64), node(1, gpus=4)], cpus=1, gpus=1) == 1
    assert actors_that_fit([node(64)], cpus=1, gpus=1) == 0


def test_an_actor_takes_whichever_gpu_it_is_given():
    assert RayCluster("auto", "mini", device="cuda:3")._options["device"] == "cuda"


def test_a_worker_with_other_weights_fails_its_rows(mini, tuned_encoder, speech, tmp_path):  # noqa: F811
    def run_on_a_worker(function, arguments, observer):
        worker = TonewireWorker("unused", {}, None)
        worker._model = tuned_encoder
        error, _ = worker.encode(function, arguments)
        raise error

    soundfile.write(tmp_path / "a.wav", speech[:3000], 16000)
    cluster = SimpleNamespace(actors=1, run=run_on_a_worker)
    (outcome,) = codec.files.encode_files(mini, [tmp_path], tmp_path / "out", cluster=cluster)
    assert "a worker has other weights" in str(outcome.error)
