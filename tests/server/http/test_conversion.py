"""POST /v1/encode and /v1/decode."""

import io
import itertools
import json
import select
import socket
import tempfile
import threading
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import numpy as np
import pytest
import requests
import soundfile

import helpers
from helpers import GOLDEN, intelligibility, wait_until
from raw import END, start, talk
from tonewire.codec import files
from tonewire.server import make_ticket
from tonewire.server.http import conversion, turns
from transports import fetch, http_url, server, serving

JSON = {"Accept": "application/json"}


def flac(audio, rate=16000):
    soundfile.write(buffer := io.BytesIO(), audio, rate, format="FLAC")
    return buffer.getvalue()


def post(server, path, body, headers=None):
    return fetch(server, f"/v1/{path}", headers, "POST", body)


def begin_upload(server, length, path="encode", token=""):
    parts = urlsplit(server.url)
    client = socket.create_connection((parts.hostname, parts.port), timeout=30)
    head = f"POST {parts.path.replace('stream', path)} HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Authorization: Bearer {token}\r\n" if token else ""
    client.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode())
    return client


def test_the_answer_is_the_file_that_the_command_writes(server, mini, speech, tmp_path):
    (tmp_path / "a.flac").write_bytes(flac(speech[:20000], 22050))
    files.encode_file(mini, tmp_path / "a.flac", tmp_path / "a.twr", codebooks=8)
    status, body, headers = post(server, "encode?codebooks=8", (tmp_path / "a.flac").read_bytes())
    assert (status, body) == (200, (tmp_path / "a.twr").read_bytes())
    assert json.loads(headers["Tonewire-Notes"]) == ["mini keeps no sound above 8 kHz"]

    files.encode_file(mini, tmp_path / "a.flac", tmp_path / "small.twr", entropy=True)
    files.decode_file(tmp_path / "small.twr", tmp_path / "a.wav", mini)
    _, body, _ = post(server, "decode", (tmp_path / "small.twr").read_bytes())
    assert body == (tmp_path / "a.wav").read_bytes()


@pytest.mark.parametrize(
    ("format", "media_type"), [("flac", "audio/flac"), ("opus", "audio/ogg"), ("mp3", "audio/mpeg")]
)
def test_a_token_row_comes_back_as_audio(server, mini, speech, format, media_type):
    audio = speech[:24001]
    row = json.loads(post(server, "encode", flac(audio), JSON)[1])
    assert row["audio_codes"] == mini.encode(audio).tolist()
    _, body, headers = post(server, f"decode?format={format}", json.dumps(row, indent=2).encode())
    heard, rate = files.read_audio(body)
    assert (headers["Content-Type"], len(heard), rate) == (media_type, len(audio), 16000)
    assert intelligibility(audio, heard) > 0.85


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("encode", b"", "empty"),
        ("encode", b"not audio at all" * 9, "not audio"),
        ("encode?codebooks=17", b"", "from 1 to 16"),
        ("encode?model=other", b"", "no parameter 'model'"),
        ("decode?format=aiff", b"", "format must be"),
        ("decode", b'{"audio_codes": [[1, 2', "JSON"),
        ("decode", b'{"audio_codes": [[4000]]}', "4000"),
        ("decode", b'{"audio_codes": [[1]], "codec_fingerprint": "00"}', "needs the model"),
        ("decode", (GOLDEN / "v1-mini.twr").read_bytes() * 2, "joined on"),
        ("decode?codebooks=3", (GOLDEN / "v1-mini.twr").read_bytes(), "not 3"),
        ("encode", b'{"audio": "UklGRg=="}', "is JSON"),
        ("encode", b"data:audio/wav;base64,UklGRg==", "is base64"),
        ("decode", b"\x93NUMPY\1\0" + bytes(99), "not npy"),
    ],
)
def test_bad_input_gets_its_cause(server, path, body, cause):
    status, text, _ = post(server, path, body)
    assert status == 400
    assert cause in text.decode()
    assert b"--" not in text


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"Content-Type": "multipart/form-data; boundary=x"}, b"one file"),
        ({"Content-Type": "audio/L16;rate=16000"}, b"as a WAV file"),
        ({"Content-Encoding": "gzip"}, b"no Content-Encoding"),
    ],
)
def test_other_ways_to_send_audio_are_told_ours(server, speech, headers, cause):
    status, text, _ = post(server, "encode", (speech * 32767).astype(">i2").tobytes(), headers)
    assert status == 400
    assert cause in text
    assert b"--" not in text


def test_a_file_may_come_in_a_form(server, speech):
    url = http_url(server, "/v1/encode?codebooks=8")
    audio = flac(speech)
    answer = requests.post(url, files={"file": ("a.flac", audio)})
    assert answer.content == post(server, "encode?codebooks=8", audio)[1]
    answer = requests.post(url, files={"file": audio}, data={"codebooks": 4})
    assert (answer.status_code, "?codebooks=" in answer.text) == (400, True)


@pytest.mark.parametrize("frames", [1, 12, 16])
def test_no_axis_is_guessed(server, mini, speech, frames):
    codes = mini.encode(speech, 8)[20 : 20 + frames]
    for array in (codes, codes.T):
        row = json.dumps({"audio_codes": array.tolist()}).encode()
        status, text, _ = post(server, "decode", row)
        assert status == 400
        assert b"?codebooks=8" in text
        heard, _ = files.read_audio(post(server, "decode?codebooks=8", row)[1])
        np.testing.assert_allclose(heard, mini.decode(codes), atol=1e-4)


def test_a_row_that_names_its_model_is_never_transposed(server):
    row = post(server, "encode?codebooks=12", flac(np.zeros(9500)), JSON)[1]
    assert np.shape(json.loads(row)["audio_codes"]) == (8, 12)
    assert post(server, "decode?codebooks=8", row)[:2] == (400, b"holds 12 codebooks, not 8\n")


def test_a_temporary_folder_that_cannot_be_written_is_named(serving, mini, tmp_path, monkeypatch):
    with serving(mini) as server:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
        status, text, _ = post(server, "encode", flac(np.zeros(999)))
        assert (status, b"TMPDIR" in text) == (507, True)
        assert json.loads(fetch(server, "/client/model.json")[1])["program"] is None
        (tmp_path / "missing").mkdir()
        assert post(server, "encode", flac(np.zeros(999)))[0] == 200
        assert json.loads(fetch(server, "/client/model.json")[1])["program"]


def test_limits_are_met_before_any_coding(server, mini, monkeypatch):
    with begin_upload(server, 1 << 40) as client:
        assert b" 413 " in client.recv(100)
    row = post(server, "encode", flac(np.zeros(48000)), JSON)[1]
    monkeypatch.setattr(conversion, "MAX_SECONDS", 2)
    monkeypatch.setattr(conversion, "MAX_CODES_BYTES", 9000)
    monkeypatch.setattr(type(mini), "encoder", None)
    monkeypatch.setattr(type(mini), "decoder", None)
    for path, body, cause in [
        ("encode", flac(np.zeros(16000 * 300)), b"limit of 2 s"),
        ("encode", flac(np.zeros((48000, 8)), 48000), b"limit of 0.5 s"),
        ("decode", row, b"limit of 2 s"),
        ("decode", iter([bytes(5000)] * 2), b"over the limit"),
    ]:
        status, text, _ = post(server, path, body)
        assert status == 413
        assert cause in text


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile {}\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:8,\n{}\n#EXT-X-ENDLIST\n",
    ],
    ids=["concat", "hls"],
)
def test_a_playlist_opens_no_file_and_no_address(server, speech, playlist, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("private.mp3", speech, 16000)
    with socket.create_server(("127.0.0.1", 0)) as ours:
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/private.mp3"
        for place in ("private.mp3", (tmp_path / "private.mp3").as_uri(), url):
            assert post(server, "encode", playlist.format(place).encode())[0] == 400
        ours.setblocking(False)
        with pytest.raises(BlockingIOError):
            ours.accept()


def test_the_access_rules_are_those_of_a_stream(serving, mini):
    token = "s" * 32
    audio = flac(np.zeros(999))
    with serving(mini, token=token) as server:
        for offered, status in [
            ("", 401),
            (make_ticket(token, "standup"), 401),
            (make_ticket(token, listen_only=True), 401),
            (make_ticket(token), 200),
        ]:
            bearer = {"Authorization": f"Bearer {offered}"}
            assert post(server, "encode", audio, bearer)[0] == status
            assert post(server, "decode", b'{"audio_codes": [[1]]}', bearer)[0] == status
    with serving(mini) as server:
        assert post(server, "encode", audio, {"Origin": "https://other.example"})[0] == 403


def test_uploads_take_no_streams_place_and_a_stalled_one_ends(mini):
    with helpers.serving(mini, max_streams=1, idle_seconds=2) as server, ExitStack() as stack:
        stalled = [stack.enter_context(begin_upload(server, 9)) for _ in range(8)]
        wait_until(lambda: server._service.admission.placed["conversion"] == 8)
        assert post(server, "encode", b"")[0] == 503
        assert talk(server, start(), END).last["type"] == "done"
        assert b" 408 " in stalled[0].recv(100)


def test_one_ticket_leaves_uploads_to_the_others(mini):
    token = "s" * 32
    greedy, other = (make_ticket(token, name=name) for name in ("Ann", "Bo"))
    with helpers.serving(mini, max_streams=1, token=token) as server, ExitStack() as stack:
        uploads = [stack.enter_context(begin_upload(server, 9, token=greedy)) for _ in range(8)]
        wait_until(lambda: len(select.select(uploads, [], [], 0)[0]) == 4, 5)
        bearer = {"Authorization": f"Bearer {other}"}
        assert post(server, "encode", flac(np.zeros(999)), bearer)[0] == 200


def test_an_upload_that_only_trickles_ends(serving, mini):
    with serving(mini, idle_seconds=0.5) as server, begin_upload(server, 1000) as client:
        for _ in range(100):
            if select.select([client], [], [], 0.1)[0]:
                break
            with suppress(OSError):
                client.sendall(b"x")
        client.setblocking(False)
        assert b" 408 " in client.recv(100)


def test_an_answer_that_is_not_read_gives_up_its_place(serving, mini, monkeypatch):
    def write_a_lot(model, upload, output, *_, **__):
        output.write_bytes(bytes(50_000_000))

    monkeypatch.setattr(conversion, "decode_upload", write_a_lot)
    monkeypatch.setattr("tonewire.server.access.admission.MAX_CONVERSIONS", 1)
    with serving(mini, idle_seconds=0.5) as server, begin_upload(server, 0, "decode") as client:
        assert b" 200 " in client.recv(100)
        wait_until(lambda: post(server, "encode", b"")[0] == 400)


def test_a_short_upload_passes_seven_long_ones(mini):
    long = flac(np.zeros(16000 * 900))
    with helpers.serving(mini, max_streams=1) as server, ExitStack() as stack:
        uploads = [stack.enter_context(begin_upload(server, len(long))) for _ in range(7)]
        for upload in uploads:
            upload.sendall(long)
        wait_until(lambda: server._service.admission.placed["conversion"] == 7)
        assert post(server, "encode", flac(np.zeros(16000)))[0] == 200
        assert not select.select(uploads, [], [], 0)[0]


def test_work_stops_when_the_client_hangs_up(mini, monkeypatch):
    reached = []
    began = threading.Event()
    progress = turns.Job.progress

    def held(self, source, seconds, total_seconds):
        reached.append(seconds)
        began.set()
        wait_until(lambda: self.is_abandoned)
        progress(self, source, seconds, total_seconds)

    monkeypatch.setattr(turns.Job, "progress", held)
    audio = flac(np.zeros(16000 * 100))
    with helpers.serving(mini, max_streams=1) as server:
        with begin_upload(server, len(audio)) as client:
            client.sendall(audio)
            assert began.wait(30)
        wait_until(lambda: not server._service.admission.placed.total())
    assert len(reached) == 1


def test_a_conversion_rests_for_as_long_as_live_streams_need(monkeypatch):
    rests = []
    monkeypatch.setattr(turns.time, "thread_time", itertools.count().__next__)
    job = turns.Job(turns.Turns(iter([1, 0.25, 0]).__next__))
    monkeypatch.setattr(job, "_rest", rests.append)
    job.run(lambda: [job.progress(None, 0, None) for _ in range(3)])
    assert rests == [0, 3, 19]
