"""`encode --ray` on a real local Ray."""

import os
import signal
import subprocess
import sys

import numpy as np
import soundfile

from helpers import run, started, wait_until


def descendants(pid):
    table = subprocess.check_output(["ps", "-eo", "pid=,ppid=,args="], text=True).splitlines()
    rows, found = [line.split(None, 2) for line in table], {str(pid): ""}
    while new := {p: title for p, parent, title in rows if parent in found and p not in found}:
        found |= new
    return found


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
    assert (
        "1 encoded, 7 already done" in run(*command, "ray", "--ray", "local", cwd=tmp_path).stderr
    )


def test_a_numbered_cuda_device_needs_a_gpu_too():
    program = (
        "from tonewire.codec.files import RayCluster\n"
        "with RayCluster('local', 'mini', device='cuda:0'): pass"
    )
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", program], env=no_gpu, capture_output=True, text=True, check=False
    )
    assert "no room for 1 CPUs and 1 GPUs" in done.stderr
