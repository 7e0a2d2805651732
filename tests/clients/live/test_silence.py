"""What a talker leaves out."""

from types import SimpleNamespace

import numpy as np
import pytest
from simulated_room import SLOPES, gate_counts, noise, sent_frames

from browser import run_in_node
from helpers import assert_same_codes, chunks
from tonewire.clients.live.call import CallEnd

FRAME = 1280


def in_a_room(speech, gain_db, noise_db, colour="white"):
    """Four seconds of silence on either side."""
    audio = np.pad(speech[: 88 * FRAME, 0], 50 * FRAME) * 10 ** (gain_db / 20)
    return audio + noise(len(audio), noise_db, colour)


def note(hertz, level_db):
    return (
        2**0.5 * 10 ** (level_db / 20) * np.sin(2 * np.pi * hertz / 16000 * np.arange(100 * FRAME))
    )


@pytest.mark.parametrize("colour", SLOPES)
@pytest.mark.parametrize(
    ("gain_db", "noise_db"), [(0, -200), (0, -50), (0, -34), (-6, -34), (-25, -75), (-35, -90)]
)
def test_silence_is_left_out_and_no_speech_is(speech, gain_db, noise_db, colour):
    is_sent = sent_frames(in_a_room(speech, gain_db, noise_db, colour))
    is_speech = in_a_room(speech, 0, -200).reshape(-1, FRAME).var(axis=1) > 1e-4
    assert is_sent[is_speech].all()
    assert not is_sent[11:47].any()
    assert not is_sent[150:].any()


@pytest.mark.parametrize("hertz", [110, 283, 1000, 2500])
@pytest.mark.parametrize(("level_db", "noise_db"), [(-37, -200), (-28, -34)])
def test_a_held_note_is_no_silence(hertz, level_db, noise_db):
    assert sent_frames(note(hertz, level_db) + noise(100 * FRAME, noise_db)).all()


def test_noise_that_begins_is_soon_the_floor():
    audio = np.r_[noise(50 * FRAME, -70), noise(100 * FRAME, -34)]
    assert not sent_frames(audio)[100:].any()


def test_a_quiet_room_has_no_pre_roll_to_delay_it(speech):
    assert max(gate_counts(in_a_room(speech, 0, -70))) == 1


def test_a_voice_on_one_channel_is_speech(speech):
    audio = in_a_room(speech, 0, -50)
    assert gate_counts(np.c_[0 * audio, audio]) == gate_counts(audio)


def test_a_caller_sends_the_frames_before_its_first_word(mini, speech):
    audio = in_a_room(speech, 0, -34)
    sent = []
    client = SimpleNamespace(
        ready=SimpleNamespace(codebooks=16, transport="udp"),
        send_codes=lambda codes: sent.append(codes) or True,
        flush=lambda: None,
    )
    CallEnd(client, mini, None).talk(chunks(audio[:, None], 320), 16000, 1)
    assert max(map(len, sent)) == 4
    assert_same_codes(np.concatenate(sent), mini.encode(audio)[:188][sent_frames(audio)])


@pytest.mark.parametrize(("frame", "rate"), [(1280, 16000), (2048, 24000)])
def test_the_browsers_gate_is_the_same(speech, frame, rate):
    audio = np.concatenate([in_a_room(speech, -6, -34, "pink"), note(283, -37), noise(80000, -70)])
    samples = np.rint(audio * 32768).astype(int)
    body = """
        const { SilenceGate } = await import("./clients/web/audio/silence.js");
        const gate = new SilenceGate(frame / rate, rate), counts = [];
        for (let end = frame; end <= samples.length; end += frame) {
          counts.push(gate.push(samples.slice(end - frame, end).map((sample) => sample / 32768)));
        }
        return counts;
    """
    counts = gate_counts(samples / 32768, frame, rate)
    assert run_in_node(body, samples=samples, frame=frame, rate=rate) == counts
    assert set(counts) >= {0, 1, 4}
