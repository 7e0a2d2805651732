"""Builds `mini`'s corpus and test clips from Debian packages, without installing them."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import soundfile

from ..arrays import Floats, remix
from ..dsp.resample import resample
from ..errors import FileError
from ..system.atomic import atomic_write
from .corpus import level_and_trim

RATE = 16_000

# Package -> the files in it that are speech.
TRAINING = {
    **{
        f"asterisk-core-sounds-{tongue}-g722": "*.g722" for tongue in ("en", "es", "fr", "it", "ru")
    },
    "fillets-ng-data-cs": "*.ogg",
    "fillets-ng-data-nl": "*.ogg",
    "festvox-ru": "*.wav",
    "klettres-data": "*.ogg",
    "ktuberling-data": "sounds/*/*.*",
    "tuxpaint-stamps-default": "*_desc*.ogg",
}
TEST = {"pocketsphinx-testdata": "librivox/*.wav", "codec2-examples": "speech_orig_16k.wav"}


def build_corpus(folder: Path, report: Callable[[str], None]) -> None:
    """Write `folder/train/PACKAGE/speech.flac` and `folder/test/*.wav`. A rerun resumes."""
    for tool in ("apt-get", "dpkg", "ffmpeg"):
        if shutil.which(tool) is None:
            raise FileError(f"building the corpus needs {tool}, which is not on the PATH")
    (folder / "test").mkdir(parents=True, exist_ok=True)
    for package, pattern in (TEST | TRAINING).items():
        target = folder / "train" / package / "speech.flac"
        if target.exists():
            continue
        report(package)
        with tempfile.TemporaryDirectory() as scratch:
            files = sorted(_unpack(package, Path(scratch)).rglob(pattern))
            if package in TEST:
                for file in files:
                    shutil.copyfile(file, folder / "test" / file.name)
                continue
            speech = np.concatenate([level_and_trim(clip, RATE) for clip in _clips(files)])
        with atomic_write(target) as out:
            soundfile.write(out, np.clip(speech, -1, 1), RATE, format="FLAC")


def _run(command: list[str], folder: Path | None = None, stdin: bytes = b"") -> bytes:
    result = subprocess.run(command, cwd=folder, input=stdin, capture_output=True, check=False)
    if result.returncode:
        cause = " ".join(result.stderr.decode(errors="replace").split())
        raise FileError(f"{' '.join(command[:3])} failed: {cause}")
    return result.stdout


def _unpack(package: str, scratch: Path) -> Path:
    _run(["apt-get", "download", package], scratch)
    _run(["dpkg", "-x", str(next(scratch.glob("*.deb"))), "files"], scratch)
    return scratch / "files"


def _clips(files: list[Path]) -> Iterator[Floats]:
    if files[0].suffix == ".g722":
        # G.722 has no header, so one ffmpeg can decode thousands of prompts end to end.
        prompts = [file.read_bytes() for file in files if file.parent.name != "silence"]
        command = ["ffmpeg", "-v", "error", "-f", "g722", "-i", "-", "-f", "f32le", "-"]
        audio = np.frombuffer(_run(command, stdin=b"".join(prompts)), "<f4")
        yield from np.split(audio, np.cumsum([2 * len(prompt) for prompt in prompts])[:-1])
        return
    for file in files:
        try:
            audio, rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError:
            continue  # a few files in these packages are empty or not audio
        if rate >= RATE:
            yield resample(remix(audio, 1), rate, RATE)[:, 0]
