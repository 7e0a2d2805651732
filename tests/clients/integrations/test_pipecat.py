"""Who may call a Pipecat bot, and how much they can make it hear."""

import json
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pytest
from websockets.exceptions import InvalidStatus

from completions_mock import completions_server, spelt, write_dialect
from helpers import ROOT, free_port, get, intelligibility, need, serving, wait_until
from raw import END, codes_message, dial, start, talk
from tonewire.codec.bitstream.pcm import unpack_pcm
from tonewire.codec.dsp.resample import resample
from transports import http_url

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("pipecat")]

BOT = """
import sys, uvicorn
from fastapi import FastAPI, WebSocket
from tonewire import codec
from tonewire.clients import ProtocolError
from tonewire.clients.integrations.pipecat import TonewireSerializer
from tonewire.server import ServerConfig

model, app, heard = codec.load("mini", threads=1), FastAPI(), {}
app.get("/heard")(lambda: heard)

@app.websocket("/v1/calls/{name}")
async def answer(websocket: WebSocket, name: str):
    config = ServerConfig(allow_no_token=True) if name == "open" else None
    try:
        bot = await TonewireSerializer.accept(websocket, model, config)
    except ProtocolError:
        return
    heard[name] = 0
    while (message := await websocket.receive())["type"] == "websocket.receive":
        if frame := await bot.deserialize(message.get("bytes") or message["text"]):
            heard[name] += frame.num_frames / frame.sample_rate

uvicorn.run(app, port=int(sys.argv[1]), log_level="error")
"""


@pytest.fixture(scope="module")
def bot():
    port = free_port()
    running = SimpleNamespace(url=f"ws://127.0.0.1:{port}/v1/stream")

    def is_up():
        assert process.poll() is None
        with suppress(OSError):
            return get(running, "/heard")[0] == 200

    python = need(str(ROOT / "build" / "pipecat" / "bin" / "python"))
    with subprocess.Popen([python, "-c", BOT, str(port)]) as process:
        try:
            wait_until(is_up, 120)
            yield running
        finally:
            process.kill()


def test_by_default_only_local_programs_and_pages_may_call(bot):
    proxied = {"additional_headers": {"X-Forwarded-For": "192.0.2.1"}}
    for outsider in (proxied, {"origin": "https://other.example"}):
        with pytest.raises(InvalidStatus, match="403"), dial(bot, "calls/a", **outsider):
            pass
    with dial(bot, "calls/open", **proxied) as allowed:
        allowed.send(start("call"))
        assert json.loads(allowed.recv())["type"] == "ready"


def test_skipped_frame_numbers_are_not_concealed_faster_than_the_clock(bot):
    skipping = [codes_message(126 * n) for n in range(20)]
    assert talk(bot, start("call"), *skipping, END, path="calls/gaps").last["type"] == "done"
    assert json.loads(get(bot, "/heard")[1])["gaps"] < 20  # the numbers span 200 s


def test_a_flood_is_cut_off(bot):
    flood = [codes_message(125 * n, 125) for n in range(100)]
    assert "pace of speech" in talk(bot, start("call"), *flood, path="calls/flood").last["message"]
    assert json.loads(get(bot, "/heard")[1])["flood"] < 100


SPEAKER = """
import asyncio, sys
from pipecat.frames.frames import TTSAudioRawFrame, TTSSpeakFrame
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.tests.utils import run_test

async def main():
    voice = OpenAITTSService(api_key="none", base_url=sys.argv[1], sample_rate=24000)
    frames, _ = await run_test(voice, frames_to_send=[TTSSpeakFrame("Hello.")])
    sys.stdout.buffer.write(b"".join(f.audio for f in frames if isinstance(f, TTSAudioRawFrame)))

asyncio.run(main())
"""


def test_pipecats_openai_service_speaks_through_the_speech_route(mini, speech, tmp_path):
    dialect = write_dialect(tmp_path / "own.toml", 1024)
    with (
        completions_server(spelt(mini.encode(speech[8000:40000], 8), 1024)) as mock,
        serving(mini, max_streams=1, completions=mock.url, dialect=dialect) as server,
    ):
        python = need(str(ROOT / "build" / "pipecat" / "bin" / "python"))
        pcm = subprocess.check_output([python, "-c", SPEAKER, http_url(server, "/v1")])
    heard = resample(unpack_pcm(pcm, "s16le", 1), 24000, 16000)
    assert intelligibility(speech[8000:40000], heard) > 0.85
