"""Builds the training corpus and the test clips from Debian packages, without installing them."""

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
        f"asterisk-core-sounds-{language}-g722": "*.g722"
        for language in ("en", "es", "fr", "it", "ru")
    },
    "fillets-ng-data-cs": "*.ogg",
    "fillets-ng-data-nl": "*.ogg",
    "festvox-ru": "*.wav",
    "klettres-data": "*.ogg",
    "ktuberling-data": "sounds/*/*.*",
    "tuxpaint-stamps-default": "*_desc*.ogg",
}
TEST = {"pocketsphinx-testdata": "librivox/*.wav", "codec2-examples": "speech_orig_16k.wav"}

# Package -> a clip's name -> the files to join for it. No model is trained on these speakers.
LANGUAGES = {
    "asterisk-prompt-it-menardi-wav": {"italian": "demo-instruct.wav"},
    "gcin-voice": {"mandarin-1": "3.ogg", "mandarin-2": "5.ogg"},
    "hedgewars-data": {
        "polish": "Default_pl/*.ogg",
        "spanish": "Default_es/*.ogg",
        "ukrainian": "Default_uk/*.ogg",
    },
}
_LANGUAGE_CLIP_SECONDS = 10
_G722_RATE = 16_000


def build_corpus(folder: Path, report: Callable[[str], None], rate: int = RATE) -> None:
    """Write `train/PACKAGE/speech.flac`, `test/*.wav` and `languages/*.flac`. A rerun resumes.

    `rate` is that of the training speech. The test clips are always at `RATE`.

    Raises:
        FileError: A tool is missing, or a download fails.
    """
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
            speech = np.concatenate([level_and_trim(clip, rate) for clip in _clips(files, rate)])
        _write_flac(target, speech, rate)
    _build_language_clips(folder / "languages", report)


def _build_language_clips(folder: Path, report: Callable[[str], None]) -> None:
    samples = _LANGUAGE_CLIP_SECONDS * RATE
    for package, patterns in LANGUAGES.items():
        if all((folder / f"{name}.flac").exists() for name in patterns):
            continue
        report(package)
        with tempfile.TemporaryDirectory() as scratch:
            root = _unpack(package, Path(scratch))
            for name, pattern in patterns.items():
                speech = np.empty(0, np.float32)
                for clip in _clips(sorted(root.rglob(pattern)), RATE, min_rate=0):
                    speech = np.concatenate([speech, level_and_trim(clip, RATE)])
                    if len(speech) >= samples:
                        break
                _write_flac(folder / f"{name}.flac", speech[:samples], RATE)


def _write_flac(path: Path, speech: Floats, rate: int) -> None:
    with atomic_write(path) as file:
        soundfile.write(file.fileno(), np.clip(speech, -1, 1), rate, format="FLAC", closefd=False)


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


def _clips(files: list[Path], rate: int, min_rate: int = RATE) -> Iterator[Floats]:
    """Each file as mono at `rate`, leaving out those that were sampled below `min_rate`."""
    if files[0].suffix == ".g722":
        # G.722 has no header, so one ffmpeg can decode thousands of prompts end to end.
        prompts = [file.read_bytes() for file in files if file.parent.name != "silence"]
        command = ["ffmpeg", "-v", "error", "-f", "g722", "-i", "-", "-f", "f32le", "-"]
        audio = np.frombuffer(_run(command, stdin=b"".join(prompts)), "<f4")
        for clip in np.split(audio, np.cumsum([2 * len(prompt) for prompt in prompts])[:-1]):
            yield resample(clip[:, None], _G722_RATE, rate)[:, 0]
        return
    for file in files:
        try:
            audio, own_rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError:
            continue  # a few files in these packages are empty or not audio
        if own_rate >= min_rate:
            yield resample(remix(audio, 1), own_rate, rate)[:, 0]
