"""The model as a browser loads it."""

import json
import shutil
import tempfile
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import numpy as np
import pytest

import helpers
from browser import TOKEN, http_url, run_in_node
from tonewire.codec.engine.prior import prior_program
from tonewire.codec.engine.program import build_program, model_program
from tonewire.server.http import programs
from transports import fetch, server, serving


def test_the_model_is_described_and_its_program_is_cached_by_hash(server, mini):
    described = json.loads(fetch(server, "/client/model.json")[1])
    assert described.items() >= {"fingerprint": mini.fingerprint, "code_bits": 10}.items()
    small = json.loads(fetch(server, "/client/model.json?precision=int8")[1])
    for program, precision in ((described["program"], "fp32"), (small["program"], "int8")):
        _, body, headers = fetch(server, f"/client/{program['url']}")
        assert body == model_program(mini.checkpoint, precision)
        assert (program["bytes"], program["sha256"]) == (len(body), sha256(body).hexdigest())
        assert program["sha256"] in program["url"]
        assert "immutable" in headers["Cache-Control"]
    assert fetch(server, "/client/model.json?precision=fp4")[0] == 400
    assert fetch(server, "/client/programs/fp32-0.bin")[0] == 404


def test_a_program_is_built_once_however_many_ask_and_is_not_kept_in_memory(mini, monkeypatch):
    builds = []

    def build(checkpoint, precision, towers):
        builds.append(precision)
        return np.zeros(50_000_000, np.uint8)

    monkeypatch.setattr(programs, "build_program", build)
    paths = [f"/client/model.json?precision={name}" for name in ("fp32", "int8") * 4]
    with helpers.serving(mini, max_streams=1) as server, ThreadPoolExecutor(8) as pool:
        tracemalloc.start()
        assert set(pool.map(lambda path: fetch(server, path)[0], paths)) == {200}
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert sorted(builds) == ["fp32", "int8"]
    assert kept < 25_000_000


@pytest.mark.parametrize("gone", ["tonewire-*", "tonewire-*/*.bin"])
def test_a_program_that_a_cleaner_has_removed_is_built_again(mini, tmp_path, monkeypatch, gone):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with helpers.serving(mini) as server:
        program = json.loads(fetch(server, "/client/model.json")[1])["program"]
        (path,) = tmp_path.glob(gone)
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        status, body, _ = fetch(server, f"/client/{program['url']}")
    assert (status, sha256(body).hexdigest()) == (200, program["sha256"])


def test_a_listener_gets_the_decoder_alone_and_a_mere_question_builds_nothing(server, mini):
    def program(query):
        return json.loads(fetch(server, f"/client/model.json?{query}")[1])["program"]

    url = program("precision=compact&towers=decoder")["url"]
    expected = build_program(mini.checkpoint, "compact", ["decoder"]).tobytes()
    assert fetch(server, f"/client/{url}")[1] == expected
    assert program("towers=none") is None
    assert fetch(server, "/client/model.json?towers=vocoder")[0] == 400
    assert fetch(server, "/client/programs/compact")[0] == 404


def test_a_browser_decodes_with_that_alone_and_says_why_it_cannot_encode(mini, speech):
    codes = mini.encode(speech)
    with helpers.serving(mini, max_streams=1) as server:
        audio, size, refusal = run_in_node(
            """
            let size, refusal;
            const onProgress = (_, total) => (size = total);
            const codec = await loadCodec(url, { decodeOnly: true, onProgress });
            try { codec.encoder(); } catch (error) { refusal = error.message; }
            return [[...codec.decoder().push(codes, 16)], size, refusal];
            """,
            url=http_url(server),
            codes=codes.ravel(),
        )
    heard = np.array(audio, np.float32)[: len(speech), None]
    assert helpers.intelligibility(speech[: len(heard)], heard) > 0.91
    assert size < len(model_program(mini.checkpoint)) / 3
    assert "decodeOnly" in refusal


def test_a_prior_of_ones_own_takes_a_token_and_stays_out_of_caches(mini, monkeypatch):
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    with helpers.serving(mini, token=TOKEN, max_streams=1) as server:
        described = json.loads(fetch(server, "/client/priors.json")[1])
        assert [prior["fingerprint"] for prior in described["priors"]] == [
            described["default"],
            "a87ac646960b4020",
        ]
        path = f"/client/{described['priors'][0]['program']['url']}"
        assert zlib.decompress(fetch(server, path)[1]) == bytes(
            prior_program(mini.prior.checkpoint)
        )

        monkeypatch.setattr(programs, "bundled_priors", lambda _: [])
        assert fetch(server, "/client/model.json?towers=none")[0] == 200
        assert fetch(server, "/client/priors.json")[0] == fetch(server, path)[0] == 401
        status, _, headers = fetch(server, path, bearer)
        assert (status, headers["Cache-Control"]) == (200, "private, no-store")
