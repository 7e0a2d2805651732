"""What the bundled weights must do, whichever they are. docs/quality.md has the scores."""

from itertools import pairwise

import numpy as np
import pytest
from pesq import pesq
from safetensors.numpy import load_file

from helpers import intelligibility, level_db
from tonewire.assets import MINI_FOLDER
from tonewire.codec.arrays import MAX_PLAUSIBLE_SAMPLE
from tonewire.codec.evaluation.conditions import quiet

TIME = np.arange(3 * 16000) / 16000


def through(model, audio, codebooks=16):
    return model.decode(model.encode(audio, codebooks))[: len(audio), 0]


def test_size_and_delay(mini):
    path = MINI_FOLDER / "model.safetensors"
    assert path.stat().st_size <= 15e6
    assert {tensor.dtype for tensor in load_file(path).values()} == {np.dtype(np.float16)}
    assert mini.frame_samples + mini.delay_samples <= 0.110 * mini.sample_rate


def test_quality_rises_with_every_four_codebooks(mini, speech):
    decoded = [through(mini, speech, count) for count in (4, 8, 12, 16)]
    stoi = [intelligibility(speech, audio) for audio in decoded]
    quality = [pesq(16000, speech[:, 0], audio, "wb") for audio in decoded]
    assert all(low < high for scores in (stoi, quality) for low, high in pairwise(scores))
    assert stoi[-1] > 0.91
    assert quality[-1] > 2.15


def test_a_quiet_microphone_or_an_offset_costs_little(mini, speech):
    clean = intelligibility(speech, through(mini, speech))
    assert intelligibility(speech, through(mini, quiet(speech))) > clean - 0.03
    assert intelligibility(speech, through(mini, speech + 0.1)) > clean - 0.01


@pytest.mark.parametrize("codebooks", [4, 16])
def test_silence_stays_silent_from_the_first_sample_and_speech_follows_it(mini, speech, codebooks):
    audio = through(mini, np.concatenate([np.zeros((32000, 1)), speech]), codebooks)
    assert max(level_db(piece) for piece in audio[:30720].reshape(-1, 320)) < -70
    assert level_db(audio[32000:]) > level_db(speech) - 3


def test_frames_leave_no_seam_and_hops_no_buzz(mini, speech):
    """A click shows as high-frequency energy that keeps to one place in the frame or the hop."""
    audio = mini.decode(mini.encode(np.tile(speech, (3, 1))))[:, 0]
    frames = np.diff(audio, 4, prepend=[0] * 4).reshape(-1, 40, 32)
    by_place = np.log10(np.square(frames).mean(axis=2) + 1e-12).mean(axis=0)
    by_hop = 10 * by_place.reshape(8, 5)
    typical = np.median(by_hop, axis=0)
    assert (by_hop - typical).max() < 1
    assert typical.max() - np.median(typical) < 1


@pytest.mark.long
def test_the_tenth_minute_is_as_good_as_the_first(mini, speech):
    clip = speech[: 88 * 1280]
    codes = mini.encode(np.tile(clip, (85, 1)))
    audio = mini.decode(codes)
    first, last = (intelligibility(clip, audio[n * len(clip) :]) for n in (0, 84))
    assert last > first - 0.01


@pytest.mark.parametrize(
    "audio",
    [
        np.sin(2 * np.pi * 440 * TIME),
        0.1 * np.sin(2 * np.pi * 7000 * TIME),
        0.1 * sum(np.sin(2 * np.pi * hertz * TIME) for hertz in (110, 262, 330, 392, 1047)),
        np.sign(np.sin(2 * np.pi * 50 * TIME)),
        np.random.default_rng(0).uniform(-1, 1, len(TIME)),
        np.full(len(TIME), MAX_PLAUSIBLE_SAMPLE),
    ],
    ids=["tone", "whistle", "chord", "square", "noise", "loudest"],
)
def test_what_is_not_speech_stays_bounded(mini, audio):
    decoded = through(mini, audio)
    assert np.abs(decoded).max() <= 1
    assert level_db(decoded) < level_db(audio) + 3
