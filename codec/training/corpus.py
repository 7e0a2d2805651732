"""A folder of recordings, held as one long signal for each of its subfolders."""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..audio.reading import find_audio, open_audio
from ..dsp.resample import Resampler
from ..errors import InputError, TonewireError

_LEVEL = 0.05  # RMS, -26 dBFS
_MIN_SECONDS = 10
_HELD_OUT_SECONDS = (2, 60)


def level_and_trim(clip: Floats, sample_rate: int) -> Floats:
    """Bring [samples] to a common level and cut its outer silence down to 100 ms."""
    if not clip.any():
        return clip[:0]
    loud = np.flatnonzero(np.abs(clip) > 0.02 * np.abs(clip).max())
    clip = clip[max(loud[0] - sample_rate // 10, 0) : loud[-1] + sample_rate // 10]
    return np.asarray(clip * (_LEVEL / np.sqrt(np.mean(np.square(clip, dtype=float)))), np.float32)


@dataclass(frozen=True)
class Corpus:
    """Mono speech at one level."""

    sample_rate: int
    groups: list[NDArray[np.int16]]
    """Each speaker's or source's recordings, end to end."""

    @property
    def minutes(self) -> float:
        return sum(map(len, self.groups)) / self.sample_rate / 60

    def draw(self, rng: np.random.Generator, samples: int) -> Floats:
        """A random excerpt. Groups count by the root of their length, so small ones are heard."""
        odds = np.sqrt([len(group) for group in self.groups])
        group = self.groups[rng.choice(len(odds), p=odds / odds.sum())]
        start = rng.integers(max(len(group) - samples, 0) + 1)
        return np.asarray(np.resize(group[start : start + samples], samples) / 32768, np.float32)

    def split(self) -> tuple["Corpus", "Corpus"]:
        """Training and validation parts. The second is the last 2% of each group."""
        fewest, most = (seconds * self.sample_rate for seconds in _HELD_OUT_SECONDS)
        training = []
        held_out = []
        for group in self.groups:
            cut = len(group) - min(max(len(group) // 50, fewest), most, len(group) // 4)
            training.append(group[:cut])
            held_out.append(group[cut:])
        return Corpus(self.sample_rate, training), Corpus(self.sample_rate, held_out)


def read_corpus(folder: Path, sample_rate: int, report: Callable[[str], None]) -> Corpus:
    """Read every recording under `folder`. Unreadable ones are reported and left out."""
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder")
    members = defaultdict(list)
    for path in find_audio(folder):
        members[path.relative_to(folder).parent.parts[:1]].append(path)
    groups: list[NDArray[np.int16]] = []
    for paths in members.values():
        with tempfile.TemporaryFile() as spool:  # on disk, so a corpus may be larger than memory
            for path in paths:
                try:
                    clip = level_and_trim(_read_mono(path, sample_rate, report), sample_rate)
                except TonewireError as error:
                    report(f"left out {error}")
                    continue
                spool.write((np.clip(clip, -1, 1) * 32767).round().astype(np.int16).tobytes())
            if spool.tell():
                spool.flush()
                groups.append(np.memmap(spool, np.int16, "r"))
    corpus = Corpus(sample_rate, groups)
    if corpus.minutes * 60 < _MIN_SECONDS:
        raise InputError(
            f"{folder}: found {corpus.minutes * 60:.1f} s of audio; "
            f"training needs at least {_MIN_SECONDS} s, and hours to be good"
        )
    return corpus


def _read_mono(path: Path, sample_rate: int, report: Callable[[str], None]) -> Floats:
    with open_audio(path, on_note=report, keep_channels=1) as source:
        resampler = Resampler(source.sample_rate, sample_rate, 1)
        pieces = [resampler.push(block) for block in source.blocks]
    return np.concatenate([*pieces, resampler.flush()])[:, 0]
