"""POST /v1/decode/stream and /v1/encode/stream, under both servers and behind nginx."""

import json
from contextlib import closing, contextmanager
from http.client import HTTPConnection, IncompleteRead
from urllib.parse import urlsplit

import numpy as np
import pytest
import requests
from openapi_spec_validator import validate

from helpers import assert_same_codes, intelligibility, wait_until
from nginx import behind_nginx
from tonewire.codec.bitstream.pcm import pack_pcm, unpack_pcm
from tonewire.codec.files import RawFormat, read_audio
from tonewire.server import make_ticket
from transports import fetch, http_url, metric, server, serving

SECRET = "s" * 32
CUT_OFF = (IncompleteRead, ConnectionError)


def lines(codes):
    return [f"{frame}\n".encode() for frame in codes.tolist()]


@pytest.fixture(scope="module")
def codes(mini, speech):
    return mini.encode(speech[8000:32000], 8)


@contextmanager
def duplex(server, path, headers=None):
    """A request whose body is sent piece by piece. An empty piece ends it."""
    url = urlsplit(http_url(server, path))
    with closing(HTTPConnection(url.netloc, timeout=30)) as connection:
        connection.putrequest("POST", f"{url.path}?{url.query}")
        for header in ({"Transfer-Encoding": "chunked"} | (headers or {})).items():
            connection.putheader(*header)
        connection.endheaders()
        with connection.sock.dup() as socket:  # which outlives an answer that says "close"
            connection.put = lambda data: socket.sendall(b"%x\r\n%s\r\n" % (len(data), data))
            yield connection


def check_that_sound_comes_with_each_frame(server, codes, headers=None):
    with duplex(server, "/v1/decode/stream", headers) as request:
        first, *rest = lines(codes)
        request.put(first)
        answer = request.getresponse()
        heard = answer.read(2 * (1280 - 352))
        for line in rest:
            request.put(line[:7])
            request.put(line[7:])
            heard += answer.read(2 * 1280)
        request.put(b"")
        return unpack_pcm(heard + answer.read(), "s16le", 1)


def test_each_frame_is_answered_before_the_next_and_all_equal_the_whole(server, mini, codes):
    before = metric(server, 'tonewire_frames_total{mode="decode"}')
    heard = check_that_sound_comes_with_each_frame(server, codes)
    np.testing.assert_allclose(heard, mini.decode(codes), atol=1 / 32768)
    assert metric(server, 'tonewire_frames_total{mode="decode"}') == before + len(codes)


def test_pcm_is_answered_with_a_line_for_each_frame(server, speech, codes):
    pcm = pack_pcm(speech[8000:32000], "s16le")
    with duplex(server, "/v1/encode/stream?sample_rate=16000&codebooks=8") as request:
        answer = request.getresponse()  # as some clients wait for, before they send
        request.put(pcm[:2561])
        first = answer.readline()
        request.put(pcm[2561:])
        request.put(b"")
        assert_same_codes(np.array([json.loads(line) for line in (first, *answer)]), codes)


@pytest.mark.parametrize(
    ("format", "media_type", "delay"),
    [("wav", "wav", 0), ("mulaw", "PCMU", 0), ("opus", "ogg", 0), ("mp3", "mpeg", 1105)],
)
def test_each_format_at_another_rate(server, speech, codes, format, media_type, delay):
    url = http_url(server, f"/v1/decode/stream?format={format}&sample_rate=8000")
    answer = requests.post(url, iter(lines(codes)))
    assert answer.headers["Content-Type"] == f"audio/{media_type}"
    raw = RawFormat(8000, 1, "mulaw") if format == "mulaw" else None
    heard, rate = read_audio(answer.content, raw)
    assert rate == 8000
    assert intelligibility(speech[8000:32000:2], heard[delay:], 8000) > 0.75


def test_lines_as_people_save_them(server, codes):
    clean = b"".join(lines(codes))
    saved = b"\xef\xbb\xbf" + clean.replace(b"\n", b" \r\n\r\n").rstrip()
    answers = [fetch(server, "/v1/decode/stream", None, "POST", body) for body in (clean, saved)]
    assert answers[0][:2] == answers[1][:2]
    assert fetch(server, "/v1/decode/stream", None, "POST", b"")[:2] == (200, b"")


def send_everything_and_then_read(server, codes, repeats, padding, headers=None):
    """Far more comes back than any buffer on the way holds."""
    url = http_url(server, "/v1/decode/stream?sample_rate=192000&channels=2")
    padded = (line[:-1] + b" " * padding + b"\n" for line in lines(codes) * repeats)
    answer = requests.post(url, padded, headers=headers, timeout=20)
    assert len(answer.content) == len(codes) * repeats * 15360 * 4


@pytest.mark.long
def test_a_client_that_reads_only_after_it_has_sent_is_not_deadlocked(server, codes):
    send_everything_and_then_read(server, codes, 100, padding=4000)


@pytest.mark.parametrize(
    ("query", "body", "cause"),
    [
        ("", b"[1, 2]\n\n[1, 2,]\n", b"line 3"),
        ("", b"[[1, 2], [3, 4]]", b"line 1 is not one frame"),
        ("", b"[1.5]", b"line 1"),
        ("", b"[]", b"1 to 16 codes"),
        ("", b"[1024]", b"found 1024"),
        ("", b"[%d]" % 10**30, b"line 1"),
        ("", b"1" * 5000, b"4096 bytes"),
        ("?format=opus&sample_rate=22050", b"", b"8000, 12000"),
        ("?sample_rate=7", b"", b"from 8000"),
        ("?rate=8000", b"", b"no parameter 'rate'"),
    ],
)
def test_an_early_fault_is_a_refusal(server, query, body, cause):
    status, text, _ = fetch(server, f"/v1/decode/stream{query}", None, "POST", body)
    assert (status, cause in text) == (400, True), text


def check_that_a_bad_line_cuts_the_answer_off(server, codes, headers=None):
    with duplex(server, "/v1/decode/stream", headers) as request:
        request.put(lines(codes)[0])
        answer = request.getresponse()
        request.put(b"<eos>\n")
        request.put(b"")
        with pytest.raises(CUT_OFF):
            answer.read()


def test_a_later_fault_is_no_normal_end(server, codes):
    check_that_a_bad_line_cuts_the_answer_off(server, codes)
    with duplex(server, "/v1/encode/stream") as request:
        answer = request.getresponse()
        request.put(b"\0")
        request.put(b"")
        assert json.loads(answer.readline())["code"] == "bad_audio"
        with pytest.raises(CUT_OFF):
            answer.read()


@pytest.mark.parametrize("has_sent_all", [False, True])
def test_a_client_that_hangs_up_frees_its_stream(server, codes, has_sent_all):
    with duplex(server, "/v1/decode/stream?sample_rate=192000") as request:
        request.put(b"".join(lines(codes)) * (300 if has_sent_all else 1))
        if has_sent_all:
            request.put(b"")
        with request.getresponse():
            assert metric(server, "tonewire_streams") == 1
    wait_until(lambda: metric(server, "tonewire_streams") == 0, 10)


def test_the_limits_and_access_rules_are_a_websockets(serving, mini):
    def status(token, **headers):
        headers["Authorization"] = f"Bearer {token}"
        return fetch(server, "/v1/decode/stream", headers, "POST", b"[1]")[0]

    with serving(mini, token=SECRET, max_streams=1, idle_seconds=2) as server:
        tokens = ("", make_ticket(SECRET, "r"), make_ticket(SECRET, listen_only=True))
        assert [status(token) for token in tokens] == [401] * 3
        assert status(SECRET, Origin="https://other.example") == 403
        assert status(make_ticket(SECRET)) == 200
        with duplex(server, "/v1/encode/stream", {"Authorization": f"Bearer {SECRET}"}) as idle:
            answer = idle.getresponse()
            assert status(SECRET) == 503
            assert json.loads(answer.readline())["code"] == "timeout"


@pytest.mark.long
def test_behind_nginx(tmp_path, codes):
    bearer = {"Authorization": f"Bearer {SECRET}"}
    with behind_nginx(tmp_path, "--token", SECRET) as server:
        assert len(check_that_sound_comes_with_each_frame(server, codes, bearer)) == 1280 * len(
            codes
        )
        check_that_a_bad_line_cuts_the_answer_off(server, codes, bearer)
        send_everything_and_then_read(server, codes, 100, 0, bearer)
        url = http_url(server, "/v1/encode/stream?sample_rate=192000&channels=2")
        seconds = [bytes(4 * 192000)] * 40  # four times what the server reads ahead
        for body in (b"".join(seconds), iter(seconds)):
            answer = requests.post(url, body, headers=bearer, timeout=20)
            assert len(answer.text.splitlines()) == 501


def test_the_server_describes_itself(server, mini):
    (model,) = json.loads(fetch(server, "/v1/models")[1])["data"]
    assert (model["id"], model["fingerprint"], model["codebooks"]) == ("mini", mini.fingerprint, 16)
    described = json.loads(fetch(server, "/openapi.json")[1])
    validate(described)
    assert len(described["paths"]) == 7
    for path, methods in described["paths"].items():
        ((method, operation),) = methods.items()
        query = "&".join(
            f"{p['name']}={p['schema'].get('default', {'sample_rate': 8000}.get(p['name'], 1))}"
            for p in operation["parameters"]
            if p["in"] == "query"
        )
        address = f"{path.format(name='r', format='wav')}?{query}"
        status, text, _ = fetch(server, address, None, {"get": "HEAD", "post": "POST"}[method], b"")
        assert status == 200 or b"empty" in text, (address, text)


def test_the_model_is_told_only_to_those_with_the_token(serving, mini):
    with serving(mini, token=SECRET) as server:
        assert fetch(server, "/v1/models")[0] == 401
        assert fetch(server, "/v1/models", {"Authorization": f"Bearer {SECRET}"})[0] == 200
