"""The Python clients, against a real server."""

import asyncio
import socket

import numpy as np
import pytest

from helpers import (
    assert_same_codes,
    failure,
    intelligibility,
)
from proxy import Proxy
from tonewire.assets import SPEECH_CLIP
from tonewire.clients import (
    AsyncClient,
    Audio,
    Client,
    ConnectError,
    Done,
    Packet,
    ProtocolError,
    Reconnected,
    StreamConfig,
    Timing,
)
from tonewire.codec import InputError


def of_kind(kind, events):
    return [event for event in events if isinstance(event, kind)]


def test_the_async_client(server, mini, speech):
    async def call():
        async with AsyncClient(server.url, StreamConfig(codebooks=8, timing=True)) as client:
            with pytest.raises(InputError, match="NaN"):
                await client.send_audio([np.nan])
            await client.send_audio(speech[:25600])
            await client.set_codebooks(2)
            await client.end()
            return [event async for event in client]

    events = asyncio.run(call())
    *packets, last = of_kind(Packet, events)
    assert_same_codes(np.concatenate([p.codes for p in packets]), mini.encode(speech, 8)[:20])
    assert (last.frame, last.codes.shape) == (20, (1, 2))
    assert [timing.frame for timing in of_kind(Timing, events)] == list(range(21))
    assert events[-1] == Done(21, 0, 25600, 25600)


def test_the_sync_client_decodes_across_a_gap(server, mini, speech):
    codes = mini.encode(speech)
    with Client(server.url.split("/")[2], StreamConfig(mode="decode")) as client:
        client.send_codes(codes[:10])
        client.send_codes(codes[11:], frame=11)
        client.end()
        events = list(client)
    assert events[-1].concealed_frames == 1
    assert (
        intelligibility(speech, np.concatenate([e.samples for e in of_kind(Audio, events)])) > 0.88
    )


def test_entropy_coding_is_invisible_to_the_clients_caller(server, mini, speech):
    with Client(server.url, StreamConfig(mode="encode", entropy=True)) as client:
        client.send_audio(speech)
        client.end()
        codes = np.concatenate([packet.codes for packet in of_kind(Packet, client)])
    assert_same_codes(codes, mini.encode(speech))
    with Client(server.url, StreamConfig(mode="decode", entropy=True)) as sender:
        with pytest.raises(InputError, match="every frame"):
            sender.send_codes(codes, frame=1)
        sender.send_codes(codes)
        sender.end()
        heard = np.concatenate([event.samples for event in of_kind(Audio, sender)])
    assert intelligibility(speech, heard) > 0.9
    assert sender.code_bytes == client.code_bytes < 24 * len(codes)


def test_samples_needed_is_what_the_server_waits_for(server, mini):
    with Client(server.url, StreamConfig(sample_rate=44100)) as client:
        needed = [client.ready.samples_needed(frame) for frame in range(5)]
    encoder = mini.encoder(sample_rate=44100)
    for size in np.diff([0, *needed]):
        assert [len(encoder.push(np.zeros(part))) for part in (size - 1, 1)] == [0, 1]


def test_client_errors(server):
    with (
        pytest.raises(ProtocolError, match="runs mini") as refusal,
        Client(server.url, StreamConfig(fingerprint="0")),
    ):
        pass
    assert refusal.value.code == "wrong_model"
    with pytest.raises(ConnectError, match="404"), Client(server.url + "/elsewhere"):
        pass
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"ws://127.0.0.1:{unused.getsockname()[1]}"
        assert "tonewire serve" in failure("stream", SPEECH_CLIP, "--url", url, "-o", "a.wav")


def test_the_byte_counts_are_those_of_the_network(server, speech):
    with Proxy(server) as proxy:
        with Client(proxy.url, StreamConfig(sample_rate=np.int64(16000))) as client:
            client.send_audio(speech[:8000])
            client.end()
            list(client)
        assert [client.bytes_sent, client.bytes_received] == proxy.passed
    assert client.bytes_sent > 16000 > client.code_bytes


def test_a_frame_that_stands_on_end_is_refused(server):
    with Client(server.url, StreamConfig(mode="decode", codebooks=8)) as client:
        with pytest.raises(InputError, match="transposed"):
            client.send_codes(np.zeros((8, 1), int))
        client.send_codes(np.zeros((1, 8), int)), client.end()
        assert list(client)[-1].frames == 1


def test_a_client_that_is_opened_again_outlives_a_reconnection(server):
    with Proxy(server) as proxy:
        client = Client(proxy.url, StreamConfig(mode="decode"), reconnect_seconds=30)
        with client:
            client.end()
            list(client)
        with client:
            proxy.cut()
            assert isinstance(next(iter(client)), Reconnected)
            client.send_codes(np.zeros((2, 16), int))
            client.end()
            assert list(client)[-1].frames == 2
