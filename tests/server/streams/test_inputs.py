"""Bytes that are not the PCM that a stream said it would send."""

import json
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from helpers import need
from raw import END, start, talk
from tonewire.assets import SPEECH_CLIP
from tonewire.codec.bitstream.pcm import FloatDetector, pack_pcm

START = {"type": "start", "mode": "roundtrip", "sample_rate": 16000, "channels": 1}


@pytest.mark.parametrize(
    ("name", "options", "message_bytes"),
    [
        ("WebM", "-f webm -live 1", 20_000),
        ("Ogg", "-f opus", 2),
        ("MP3", "-f mp3 -id3v2_version 0", 160),
    ],
)
def test_the_error_says_what_was_sent_and_what_to_send(server, name, options, message_bytes):
    command = [need("ffmpeg"), "-v", "error", "-i", SPEECH_CLIP, "-t", "1", *options.split(), "-"]
    data = subprocess.check_output(command)
    with connect(server.url, proxy=None) as socket:
        socket.send(json.dumps(START))
        socket.recv()
        with suppress(ConnectionClosed):  # the answer may come before the last piece has gone
            for at in range(0, 4 * message_bytes, message_bytes):
                if piece := data[at : at + message_bytes]:
                    socket.send(b"\1" + piece)
        answer = json.loads(socket.recv(30))
    assert answer["code"] == "bad_audio"
    assert f"is {name}, not PCM" in answer["message"]
    assert "send bare s16le samples" in answer["message"]


@pytest.mark.parametrize("scale", [1, 0.00123, 0.77, 32767])
def test_floats_that_are_sent_as_integers_are_refused(server, speech, scale):
    data = bytes(5000) + (speech[:8000] * scale).astype("<f4").tobytes()
    pieces = [b"\1" + data[at : at + 322] for at in range(0, 7000, 322)]
    answer = talk(server, start(sample_rate=16000, channels=1), *pieces, END).last
    assert answer["code"] == "bad_audio"
    assert "f32le" in answer["message"]


@pytest.mark.parametrize("format", ["s16le", "mulaw", "alaw"])
def test_no_real_sound_is_taken_for_floats(speech, format):
    time = np.arange(16000, dtype=np.float32)[:, None]
    noise = np.random.default_rng(0).normal(0, 1, time.shape).astype(np.float32)
    square = 0.45 * np.sign(np.sin(time / 9))
    sounds = [speech, 30 * speech, speech / 300, noise, noise / 99 + 0.45, square]
    sounds += [
        square + noise / 99,
        0.45 * np.sin(time * np.pi / 2 + 1),
        np.hstack([0 * square, square]),
    ]
    for sound in sounds:
        data = pack_pcm(sound, format)
        assert not any(FloatDetector().push(data[at:]) for at in range(0, len(data), 502))
