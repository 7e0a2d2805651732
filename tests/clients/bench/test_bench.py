"""`tonewire bench`."""

import json
import sys
import time

import pytest

from helpers import (
    run,
    serving,
)
from tonewire.clients.bench import load
from tonewire.clients.cli import app, model_speed


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_bench_of_the_model(capsys):
    report = json.loads(run("bench", "--model", "mini", "--json").stdout)
    speed = report["speed"]["tonewire"]
    assert min(report["entropy"].values()) > 0
    assert 0 < speed["p50"] <= speed["p95"] <= speed["p99"]
    assert 0 < max(speed["encode_ms"], speed["decode_ms"]) < speed["p50"]
    each_way = (speed[f"file_{way}_times_real_time"] for way in ("encode", "decode"))
    assert 0 < speed["file_times_real_time"] < min(each_way)
    model_speed.print_measurements(report)
    assert capsys.readouterr().out.count("encode  decode") == 3


@pytest.mark.long
def test_bench_of_its_own_server(tmp_path):
    loads = "--streams 2 --soak 0.03 --listeners 3 --calls 2"
    arguments = f"bench --model mini {loads} --seconds 1 --json --plot a.png"
    report = json.loads(run(*arguments.split()).stdout)
    (streams,) = report["load"]
    assert report["room"]["delivered"] == 3 * 12
    assert report["calls"]["delivered"] == report["calls"]["frames"] == 4 * 12
    assert streams["frames"] == 2 * 12
    assert streams["reply"]["p99"] > streams["compute"]["p99"] > 0
    assert streams["framing"]["p50"] == 80 + 20 + 22 + 4
    assert (report["soak"]["connections"], report["soak"]["cut"]) == (3, 1)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.long
def test_bench_of_a_model_that_looks_ahead(seeded):
    report = json.loads(run("bench", "--model", seeded("snac"), "--json").stdout)
    assert report["frame_ms"] == 85.33
    loads = ["--streams", 1, "--listeners", 1, "--calls", 1, "--seconds", 1]
    report = json.loads(run("bench", "--model", seeded("snac"), *loads, "--json").stdout)
    assert report["room"]["delivered"] == report["room"]["frames"] - 2
    assert report["calls"]["delivered"] == 2 * 12
    assert 85 + 2 * 198 < report["load"][0]["framing"]["p50"] < 85 + 2 * 198 + 25


def test_benchs_own_server_can_log_until_it_has_exited(tmp_path, monkeypatch):
    server = tmp_path / "server"
    server.write_text(
        "#!/bin/sh\n"
        f"trap 'sleep 0.1; seq 100000 >&2 && touch {tmp_path}/logged; exit' TERM\n"
        "echo serving at ws://here >&2\n"
        "while sleep 0.01; do echo a line >&2; done\n"
    )
    server.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(server))
    with load.own_server([]) as url:
        assert url == "ws://here"
        time.sleep(0.1)
    assert (tmp_path / "logged").exists()


def test_a_ramp_stops_where_the_server_refuses(mini, monkeypatch, capsys):
    monkeypatch.setattr(load, "LIMIT_MS", 60_000)  # so that a busy machine keeps up too
    with serving(mini, max_streams=3) as server:
        assert app.run(["bench", "--url", server.url, "--ramp", "--seconds", "0.3"]) == 0
    table = capsys.readouterr().out
    assert "network" in table
    assert "Capacity: 3 " in table


def test_a_mistyped_port_gives_one_line(capsys):
    assert app.run(["bench", "--url", "127.0.0.1:87o5"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "'87o5'" in line
