"""POST /v1/audio/speech, with the real `openai` package and a mock of a completions server."""

import base64
import json
from difflib import SequenceMatcher

import numpy as np
import openai
import pytest
import requests

import helpers
from completions_mock import completions_server, spelt, write_dialect
from helpers import failure, free_port, intelligibility, wait_until
from tonewire import codec
from tonewire.assets import SPEECH_CLIP
from tonewire.codec.bitstream.pcm import unpack_pcm
from tonewire.codec.dsp.resample import resample
from tonewire.codec.files import read_audio
from transports import http_url, metric, serving


@pytest.fixture(scope="module")
def codes(mini, speech):
    return mini.encode(speech[8000:32000], 8)


@pytest.fixture(scope="module")
def dialect(tmp_path_factory):
    return write_dialect(tmp_path_factory.mktemp("dialect") / "own.toml", 1024)


@pytest.fixture(scope="module")
def running(serving, mini, dialect):
    with completions_server("") as mock:
        settings = {"completions": mock.url, "dialect": dialect, "completions_key": "k"}
        with serving(mini, **settings) as mock.server:
            yield mock


@pytest.fixture
def mock(running, codes):
    vars(running).update(text=spelt(codes, 1024), ending="stop", status=200, requests=[])
    return running


def client(server):
    return openai.OpenAI(base_url=http_url(server, "/v1"), api_key="none", max_retries=0)


def speak(server, **fields):
    fields = {"model": "tts-1", "voice": "alloy", "input": "Hello."} | fields
    return client(server).audio.speech.create(**fields)


def post(server, **fields):
    fields = {"input": "Hello.", "response_format": "pcm"} | fields
    return requests.post(http_url(server, "/v1/audio/speech"), json=fields, stream=True)


def test_pcm_is_the_whole_decoding_at_24_khz(mock, mini, codes):
    heard = unpack_pcm(speak(mock.server, response_format="pcm").content, "s16le", 1)
    np.testing.assert_allclose(heard, mini.decode(codes, sample_rate=24000), atol=1 / 32768)
    assert mock.requests == [{"prompt": "[ann] Hello.<speak>", "stream": True}]
    assert mock.key == "Bearer k"
    (model,) = client(mock.server).models.list()
    assert (model.id, model.voices) == ("mini", ["ann", "bo"])


@pytest.mark.parametrize(
    ("format", "delay"), [(openai.omit, 1105), ("opus", 0), ("aac", 1024), ("flac", 0), ("wav", 0)]
)
def test_each_of_openais_formats(mock, speech, format, delay):
    heard, rate = read_audio(speak(mock.server, response_format=format).content)
    assert intelligibility(speech[8000:32000], resample(heard[delay:], rate, 16000)) > 0.8


def test_server_sent_events_hold_the_same_sound(mock):
    answer = post(mock.server, stream_format="sse")
    assert answer.headers["Content-Type"] == "text/event-stream"
    *deltas, done = (json.loads(line[6:]) for line in answer.iter_lines() if line)
    assert done["type"] == "speech.audio.done"
    assert b"".join(base64.b64decode(d["audio"]) for d in deltas) == post(mock.server).content


def test_long_text_is_spoken_a_few_sentences_at_a_time(mock, codes):
    text = "One is here. Two too!\nAnd then comes the third one? Yes."
    assert len(post(mock.server, input=text, voice="BO").content) == 2 * len(codes) * 1920 * 2
    assert [request["prompt"] for request in mock.requests] == [
        "[bo] One is here. Two too!<speak>",
        "[bo] And then comes the third one? Yes.<speak>",
    ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"voice": "ann] <a5>"}, "no voice .* only ann, bo"),
        ({"input": " "}, "input must hold"),
        ({"input": "a" * 20_001}, "input must hold"),
        ({"speed": 2}, "speed must be 1"),
        ({"response_format": "ogg"}, "response_format must be"),
    ],
)
def test_a_bad_request_reaches_no_model(mock, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        speak(mock.server, **fields)
    assert not mock.requests


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"status": 500}, "answered 500"), ({"text": "Sure, here it is"}, "no tokens")],
)
def test_an_early_failure_upstream_is_a_502_without_its_details(mock, fault, cause):
    vars(mock).update(fault)
    with pytest.raises(openai.InternalServerError, match=f"502.*{cause}") as error:
        speak(mock.server)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("ending", ["length", "error", "nothing"])
@pytest.mark.parametrize("stream_format", ["audio", "sse"])
def test_a_later_one_is_never_a_short_success(mock, ending, stream_format):
    mock.ending = "silence"
    answer = post(mock.server, stream_format=stream_format)
    assert answer.status_code == 200  # so sound comes while the model is still at work
    mock.ending = ending
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        _ = answer.content


def test_a_server_that_is_down_or_silent(serving, mini, dialect, mock):
    vars(mock).update(text="", ending="silence")
    for url, cause in [(f"http://127.0.0.1:{free_port()}/v1", "reached"), (mock.url, "in time")]:
        with serving(mini, completions=url, dialect=dialect, idle_seconds=1) as server:
            answer = post(server)
            assert (answer.status_code, cause in answer.text) == (502, True)


@pytest.mark.parametrize("has_sound", [False, True])
def test_the_model_is_stopped_when_the_caller_leaves(mock, has_sound):
    mock.ending = "silence"
    wait_until(lambda: not mock.open)
    if has_sound:
        post(mock.server).close()
    else:
        mock.text = ""
        with pytest.raises(requests.Timeout):
            requests.post(http_url(mock.server, "/v1/audio/speech"), json={"input": "a"}, timeout=1)
    wait_until(lambda: not mock.open and not metric(mock.server, "tonewire_streams"), 10)
    assert mock.requests


def test_it_is_off_without_a_completions_server_and_checked_at_the_start(serving, mini):
    with serving(mini) as server, pytest.raises(openai.NotFoundError, match="no completions"):
        speak(server)
    serve = ("serve", "--model", "mini", "--port", "0", "--completions", "http://127.0.0.1:1/v1")
    assert "--model snac" in failure(*serve, "--dialect", "orpheus")
    assert "needs both" in failure(*serve)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_mimis_words_reach_a_recogniser(mimi_folder, recognise, speech, tmp_path):
    model = codec.load(mimi_folder, precision="compact")
    dialect = write_dialect(tmp_path / "mimi.toml", 2048)
    text = spelt(model.encode(speech, 8, sample_rate=16000), 2048)
    with (
        completions_server(text) as mock,
        helpers.serving(model, max_streams=1, completions=mock.url, dialect=dialect) as server,
    ):
        (tmp_path / "heard.mp3").write_bytes(speak(server).content)
    said, heard = recognise(SPEECH_CLIP, tmp_path / "heard.mp3")
    assert len(said) > 10
    assert SequenceMatcher(None, said, heard).ratio() > 0.85
