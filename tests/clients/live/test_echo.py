"""Echo and noise, in a simulated room. tests/clients/cli/test_mic.py has them on sound devices."""

import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from simulated_room import aligned_stoi, cleaned, echo_of, noise

from helpers import chunks, level_db
from tonewire.clients.cli.live_options import EchoOptions
from tonewire.clients.live import devices
from tonewire.clients.live.echo import EchoCanceller
from tonewire.codec import TonewireError
from tonewire.codec.dsp.resample import resample


@pytest.fixture
def sound_card(monkeypatch):
    """Opens devices at the given rates, whose callbacks the test calls."""

    def stream(samplerate, **options):
        return SimpleNamespace(samplerate=samplerate, stopped=False, start=lambda: None, **options)

    def open_devices(input_rate, output_rate):
        def query(_, kind):
            rate = input_rate if kind == "input" else output_rate
            return {"default_samplerate": rate, f"max_{kind}_channels": 2}

        fake = SimpleNamespace(query_devices=query, InputStream=stream, OutputStream=stream)
        monkeypatch.setitem(sys.modules, "sounddevice", fake)
        return devices.Microphone(None, backlog_seconds=10), devices.Speaker(None, 16000, 0)

    return open_devices


@pytest.mark.parametrize("rates", [(48000, 48000), (44100, 16000), (22050, 96000)])
def test_a_microphone_loses_its_loudspeakers_echo_by_default(sound_card, speech, rates):
    microphone, speaker = sound_card(*rates)
    EchoOptions().apply(microphone, speaker)
    speaker.play(speech)
    echo = resample(echo_of(speech[:, 0])[:, None], 16000, rates[0]).repeat(2, axis=1)
    for chunk in chunks(echo, microphone.stream.blocksize):  # all of it waits, as in a stall
        speaker.stream.callback(np.empty((speaker.stream.blocksize, 2), np.float32))
        microphone.stream.callback(chunk)
    left = np.concatenate([*microphone.chunks(threading.Event(), 6.5)])
    assert left.shape == (round(6.5 * rates[0]), 1)
    assert level_db(left[3 * rates[0] :]) < level_db(echo[3 * rates[0] :]) - 30


def test_the_switches_leave_a_microphone_as_it_is(sound_card, speech):
    microphone, speaker = sound_card(16000, 16000)
    assert "headphones" in EchoOptions(echo_cancel=False, denoise=False).apply(microphone, speaker)
    microphone.stream.callback(stereo := speech[8000:8320] * np.float32([1, 0.5]))
    np.testing.assert_array_equal(next(microphone.chunks(threading.Event(), None)), stereo)


def test_without_the_extra_it_is_suggested_and_its_switch_is_refused(sound_card, monkeypatch):
    monkeypatch.setitem(sys.modules, "livekit", None)
    assert "tonewire[echo]" in EchoOptions().apply(*sound_card(16000, 16000))
    with pytest.raises(TonewireError, match="needs livekit"):
        EchoOptions(echo_cancel=True)


def test_clean_speech_is_kept_and_noise_is_not(speech):
    said = speech[:, 0]
    assert aligned_stoi(said, cleaned(said, played=0 * said)) > 0.97
    assert level_db(cleaned(noise(80000, -34))[48000:]) < -44


def test_one_who_hears_their_own_voice_is_left_alone_until_it_echoes(mini, speech):
    said = speech[:, 0]
    played = np.pad(mini.decode(mini.encode(said))[:, 0], (3200, 0))[: len(said)]
    assert aligned_stoi(said, cleaned(said, played, is_monitor=True)) > 0.97
    said, played = np.pad(said, (0, len(said))), np.tile(played, 2)
    echo = echo_of(played)
    left = cleaned(said + echo, played, is_monitor=True)
    assert level_db(left[-80000:]) < level_db(echo[-80000:]) - 25


def test_a_microphone_on_the_right_channel_alone_is_heard(speech):
    heard = EchoCanceller((16000, 2), (16000, 2), True).clean(np.c_[0 * speech, speech])
    assert aligned_stoi(speech[:, 0], heard[:, 0]) > 0.95
