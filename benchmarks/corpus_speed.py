"""Times `tonewire encode` on corpora of short clips, beside another installation or transformers.

python benchmarks/corpus_speed.py --against OTHER/.venv/bin/python
python benchmarks/corpus_speed.py --transformers --clips 500
python benchmarks/corpus_speed.py --memory --clips 1000
python benchmarks/corpus_speed.py --kills 10
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

from tonewire.assets import SPEECH_CLIP
from tonewire.codec.dsp.resample import resample
from tonewire.codec.files import read_audio, write_audio

MIMI = "kyutai/mimi"
RATE = 24_000
CORES = 2
CODEBOOKS = 16
# With mini, which is quick, the pipeline's own cost shows most.
CASES = {
    "manifest to Parquet": "all.jsonl -o out/t.parquet --model mini",
    "folder to .twr": "clips -o out --model mini",
    "segments to JSONL": "segments.jsonl -o out/t.jsonl --model mini",
    "tar to .npy": "shard.tar -o out --format npy --model mini",
    "a tenth, with Mimi": f"tenth.jsonl -o out/t.parquet --model {MIMI}",
}


def make_corpora(folder, count):
    """Excerpts of the bundled speech, of 2 to 10 s. Returns their paths and their total seconds."""
    speech = np.tile(resample(*read_audio(SPEECH_CLIP), RATE), (3, 1))
    rng = np.random.default_rng(0)
    clips = {}
    for n in range(count):
        clip = speech[rng.integers(len(speech) // 3) :][: int(rng.uniform(2, 10) * RATE)]
        clips[f"clips/{n:05}.wav"] = clip * np.float32(rng.uniform(0.5, 1.5))
    with tarfile.open(folder / "shard.tar", "w") as shard:
        for name, clip in clips.items():
            write_audio(folder / name, clip, RATE)
            shard.add(folder / name, name)
    write_audio(folder / "long.flac", clips.values(), RATE, 1)

    lengths = [len(clip) / RATE for clip in clips.values()]
    starts = np.cumsum([0, *lengths[:-1]]).tolist()
    rows = [{"audio": name, "text": "A sentence."} for name in clips]
    segments = [
        {"audio": "long.flac", "offset": start, "duration": length}
        for start, length in zip(starts, lengths, strict=True)
    ]
    for name, lines in {"all": rows, "tenth": rows[: count // 10], "segments": segments}.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return [folder / name for name in clips], sum(lengths)


def command_for(python, arguments):
    options = f"{arguments} --codebooks {CODEBOOKS} --jobs {CORES}".split()
    return [python, "-m", "tonewire.clients.cli", "encode", *options]


def time_command(python, arguments, folder):
    """(seconds, CPU seconds, peak MB) of the whole command, from its start to its last file."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    command = command_for(python, arguments)
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(said)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return time.perf_counter() - start, cpu_seconds, usage.ru_maxrss / 1024  # Linux counts KiB


def compare(other, folder, rounds):
    """The two take turns at going first. Each figure is the median of the rounds."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for python in (sys.executable, other):  # so that neither is timed while it compiles
        time_command(python, "tenth.jsonl -o out/t.parquet --model mini", folder)
    print("| Corpus | Seconds | Other's | Time ratio | CPU ratio | Peak MB | Other's |")
    for name, arguments in CASES.items():
        runs = {sys.executable: [], other: []}
        for number in range(rounds):
            for python in list(runs)[:: -1 if number % 2 else 1]:
                runs[python].append(time_command(python, arguments, folder))
        ours, theirs = (
            [*map(statistics.median, zip(*each, strict=True))] for each in runs.values()
        )
        print(
            f"| {name} | {ours[0]:.2f} | {theirs[0]:.2f} | {ours[0] / theirs[0]:.2f} "
            f"| {ours[1] / theirs[1]:.2f} | {ours[2]:.0f} | {theirs[2]:.0f} |",
            flush=True,
        )


def measure_memory(folder, count):
    """Peak memory at `count` rows and at ten times as many, on clips of one frame with a text."""
    speech, rate = read_audio(SPEECH_CLIP)
    for rows in (count, 10 * count):
        with tarfile.open(folder / f"{rows}.tar", "w") as packed:
            for n in range(rows):
                name = f"{rows}/{n // 100}/{n}"
                write_audio(folder / f"{name}.wav", speech[n:][:400], rate)
                (folder / f"{name}.txt").write_text("A sentence. " * 30)
                for ending in ("wav", "txt"):
                    packed.add(folder / f"{name}.{ending}", f"{name}.{ending}")
    for case in ("{} -o out/t.parquet", "{} -o out --format npy", "{}.tar -o out/t.jsonl"):
        commands = (f"{case.format(rows)} --model mini" for rows in (count, 10 * count))
        few, many = (time_command(sys.executable, command, folder)[2] for command in commands)
        print(f"{case.format('ROWS')}: {few:.0f} MB, and {many:.0f} MB at ten times", flush=True)


def kill_and_resume(folder, kills):
    """Kills each command again and again, at random moments, and then lets it end."""

    def contents():
        files = (path for path in (folder / "out").rglob("[!.]*") if path.is_file())
        return {path: path.read_bytes() for path in files}

    rng = np.random.default_rng(0)
    for name, arguments in list(CASES.items())[:-1]:
        seconds, *_ = time_command(sys.executable, arguments, folder)
        whole = contents()
        shutil.rmtree(folder / "out")
        command = command_for(sys.executable, arguments)
        killed = 0
        for _ in range(kills):
            with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
                time.sleep(seconds * rng.uniform(0.2, 0.6))
                process.kill()
            killed += process.returncode < 0
        last = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
        verdict = "the same bytes" if contents() == whole else "OTHER BYTES"
        print(f"{name}: {killed} kills, then {last.stderr.splitlines()[-1]}: {verdict}", flush=True)


def time_transformers(paths):
    """Only `encode`, after a warm-up, on batches that are sorted to need little padding."""
    import torch
    from transformers import MimiModel

    from tonewire.codec.spec.registry import locate

    torch.set_num_threads(CORES)
    model = MimiModel.from_pretrained(locate(MIMI)[1]).eval()
    clips = sorted((torch.from_numpy(read_audio(path)[0]) for path in paths), key=len)

    @torch.inference_mode()
    def encode(some):
        padded = torch.nn.utils.rnn.pad_sequence(some, batch_first=True).mT
        model.encode(padded, num_quantizers=CODEBOOKS)

    encode(clips[:2])
    for size in (1, 8):
        start = time.perf_counter()
        for at in range(0, len(clips), size):
            encode(clips[at : at + size])
        yield f"transformers, batches of {size}", time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="PYTHON", help="of another installation")
    parser.add_argument("--transformers", action="store_true")
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--kills", type=int, default=0)
    parser.add_argument("--clips", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.memory:
            measure_memory(Path(name), options.clips)
            return
        paths, seconds = make_corpora(folder := Path(name), options.clips)
        print(f"{options.clips} clips, {seconds:.0f} s of speech, {CORES} jobs")
        if options.kills:
            kill_and_resume(folder, options.kills)
            return
        if options.against:
            compare(os.path.abspath(options.against), folder, options.rounds)
            return
        for precision in ("fp32", "int8"):
            arguments = f"all.jsonl -o out/t.parquet --model {MIMI} --precision {precision}"
            elapsed, _, peak_mb = time_command(sys.executable, arguments, folder)
            print(f"{precision}: {elapsed:.1f} s, {seconds / elapsed:.1f}x, {peak_mb:.0f} MB")
        for what, elapsed in time_transformers(paths) if options.transformers else ():
            print(f"{what}: {elapsed:.1f} s, {seconds / elapsed:.1f}x")


if __name__ == "__main__":
    main()
