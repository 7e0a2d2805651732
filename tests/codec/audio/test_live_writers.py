"""Audio files that are read while they are written."""

import numpy as np
import pytest

from helpers import chunks, intelligibility
from tonewire.codec.audio.live import live_writer
from tonewire.codec.dsp.resample import resample
from tonewire.codec.files import read_audio


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(("format", "tolerance"), [("wav", 1e-5), ("opus", 0.005)])
def test_what_has_come_so_far_can_be_played(speech, format, tolerance, channels):
    clip = speech[:32000] - speech[:32000].mean()  # Opus takes an offset out
    audio = resample(clip, 16000, 48000) * np.float32([1, -0.5])[:channels]
    live = live_writer(format, 48000, channels, constant_bitrate=128_000)
    so_far = live.header + b"".join(map(live.push, np.split(audio, 25)))
    heard, rate = read_audio(so_far, on_note=lambda _: None)
    assert rate == 48000
    assert len(heard) / rate > 1.8
    assert np.abs(heard - audio[: len(heard)]).mean() < tolerance


@pytest.mark.parametrize("format", ["opus", "mp3", "aac", "flac"])
def test_a_finished_one_has_all_the_sound(speech, format):
    audio = speech[8000:32001]
    live = live_writer(format, 16000, 1)
    heard, _ = read_audio(
        live.header + b"".join(map(live.push, chunks(audio, 1280))) + live.finish()
    )
    delay = {"mp3": 1105, "aac": 1024}.get(
        format, 0
    )  # the encoder's, which only a header could give
    assert 0 <= len(heard) - delay - len(audio) < 1024
    assert intelligibility(audio, heard[delay:]) > 0.97
