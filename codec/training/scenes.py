"""A prior's training data: speech with pauses of every length, as a model's codes."""

import numpy as np
from numpy.typing import NDArray

from ..arrays import Codes, Floats
from ..dsp.acoustics import find_pauses, room_tone
from ..model import Model
from .augment import draw_length, recorded
from .corpus import Corpus

SCENE_FRAMES = 160
STOP_SECONDS = 0.7
"""A pause of at least this long means that the talker has stopped."""

_BREATH_SECONDS = 0.18
_WIDEBAND_RATE = 16_000  # much speech is stored at it, whatever a model could carry


def draw_scene(corpus: Corpus, model: Model, codebooks: int, rng: np.random.Generator) -> Codes:
    """[SCENE_FRAMES, codebooks + 1]: the codes, then 1 where the talker has stopped."""
    seconds = (SCENE_FRAMES + 1) * model.frame_seconds
    length = draw_length(rng, round(seconds * corpus.sample_rate))
    dry = _with_longer_pauses(corpus.draw(rng, length), corpus.sample_rate, rng)[:length]
    frame_ends = np.arange(1, SCENE_FRAMES + 1) * length // (SCENE_FRAMES + 1)
    stopped = _stopped(dry, corpus.sample_rate)[frame_ends]

    rate = corpus.sample_rate
    if rate > _WIDEBAND_RATE and rng.random() < 0.5:
        rate = _WIDEBAND_RATE
    samples = round(seconds * rate)
    audio = recorded(dry * (rate / corpus.sample_rate), samples, rate, rng)
    if rng.random() < 0.12:  # a mute button
        first = 0 if rng.random() < 0.3 else rng.integers(SCENE_FRAMES)
        last = first + rng.integers(10, 60)
        audio[first * samples // (SCENE_FRAMES + 1) : last * samples // (SCENE_FRAMES + 1)] = 0
        stopped[first:last] = True
    codes = model.encode(audio, codebooks, sample_rate=rate, channels=1)[:SCENE_FRAMES]
    return np.column_stack([codes, stopped])


def _with_longer_pauses(speech: Floats, rate: int, rng: np.random.Generator) -> Floats:
    """Corpora are cut tight, so we draw out some of their breaths into stops."""
    pauses = find_pauses(speech, rate, _BREATH_SECONDS)
    pieces = []
    at = pauses[0][0] if pauses and rng.random() < 0.4 else 0  # some scenes open with a pause
    for start, end in pauses:
        middle = (start + end) // 2
        is_stop = rng.random() < 0.3
        seconds = rng.uniform(STOP_SECONDS, 1.8) if is_stop else rng.exponential(0.08)
        pieces += [speech[at:middle], room_tone(speech[start:end], int(seconds * rate), rng)]
        at = middle
    return np.resize(np.concatenate([*pieces, speech[at:]]), len(speech))


def _stopped(speech: Floats, rate: int) -> NDArray[np.bool_]:
    """For each sample, whether it is in a long pause or before the first word."""
    stopped = np.zeros(len(speech), bool)
    for start, end in find_pauses(speech, rate, 0):
        stopped[start:end] = start == 0 or end - start >= STOP_SECONDS * rate
    return stopped
