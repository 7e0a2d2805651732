"""A model that looks ahead, with 7 codes of 12 bits every 85 ms, in all that carries speech."""

import asyncio
import json
from http.client import HTTPConnection

import numpy as np
import pytest

import helpers
from browser import http_url, run_in_node
from helpers import chunks, relative_error
from raw import END, pcm, start, talk
from tonewire import codec
from tonewire.clients import Audio, Client, StreamConfig, join_call
from tonewire.clients.live.call import CallEnd
from tonewire.clients.live.local_codec import PacketDecoder, decode_locally
from tonewire.clients.live.silence import NoiseFloor
from tonewire.codec.wire import Cleared, Flushed, Packet

FLUSH = '{"type": "flush"}'


@pytest.fixture(scope="module")
def snac(seeded):
    return codec.load(seeded("snac") / "noisy", threads=1)


@pytest.fixture(scope="module")
def server(snac):
    with helpers.serving(snac, max_streams=8) as running:
        yield running


@pytest.fixture(scope="module")
def clip(speech):
    return speech[8000:21000]


@pytest.fixture(scope="module")
def codes(snac, clip):
    return snac.encode(clip)


def assert_same_sound(ours, expected):
    assert np.size(ours) == expected.size
    assert relative_error(np.ravel(ours), expected.ravel()) < 1e-4


def heard(replies):
    return np.frombuffer(replies.pcm, "<f4")


@pytest.mark.parametrize("rate", [24_000, 44_100])
def test_a_round_trip_gives_what_a_file_does(server, snac, clip, rate):
    pieces = (pcm(piece, "f32le") for piece in chunks(clip, 700))
    replies = talk(server, start(format="f32le", sample_rate=rate), *pieces, END)
    expected = {"codebooks": 7, "code_bits": 12, "model_lookahead_samples": 4757}
    assert replies.texts[0].items() >= expected.items()
    np.testing.assert_array_equal(replies.codes, codes := snac.encode(clip, sample_rate=rate))
    assert_same_sound(heard(replies), snac.decode(codes, sample_rate=rate)[: len(clip)])


@pytest.mark.parametrize("rate", [24_000, 8_000])
def test_a_flush_returns_every_sample_that_was_sent(server, clip, rate):
    with Client(server.url, StreamConfig(sample_rate=rate)) as client:
        client.send_audio(clip[:3000])
        client.flush()
        assert len(audio_until_flushed(client)) == 3000


def audio_until_flushed(events):
    pieces = []
    for event in events:
        if isinstance(event, Flushed):
            return np.concatenate(pieces)
        if isinstance(event, Audio):
            pieces.append(event.samples)
    return None


def test_each_flushed_utterance_of_codes_is_decoded_whole(server, snac, codes):
    first, second = Packet(0, codes[:4], 12).to_bytes(), Packet(4, codes[4:], 12).to_bytes()
    replies = talk(server, start("decode", format="f32le"), first, FLUSH, FLUSH, second, END)
    assert_same_sound(heard(replies), np.vstack([snac.decode(codes[:4]), snac.decode(codes[4:])]))


def test_nothing_of_a_cleared_utterance_is_left_for_the_next(server, snac, codes):
    with Client(server.url, StreamConfig(mode="decode", format="f32le")) as client:
        client.send_codes(codes[:4])
        next(event for event in client if isinstance(event, Audio))
        client.clear()
        next(event for event in client if isinstance(event, Cleared))
        client.send_codes(codes[4:])
        client.flush()
        assert_same_sound(audio_until_flushed(client), snac.decode(codes[4:]))


@pytest.mark.parametrize("media", ["pcm", "codes"])
def test_a_rooms_listeners_hear_an_utterance_to_its_end(server, snac, codes, media):
    hearing = StreamConfig(mode="listen", room=media, media=media, format="f32le")
    with (
        Client(server.url, hearing) as listener,
        Client(server.url, StreamConfig(mode="publish", room=media, media="codes")) as publisher,
    ):
        publisher.send_codes(codes)
        publisher.flush()
        decoder = PacketDecoder(snac, 24_000, 1)
        events = listener if media == "pcm" else decode_locally(listener, decoder)
        faded = 240  # a listener's first samples
        assert_same_sound(audio_until_flushed(events)[faded:], snac.decode(codes)[faded:])


class Recorder:
    def __init__(self):
        self.pieces = []

    def play(self, audio, _):
        self.pieces.append(audio)

    def pause(self, _):
        pass


def test_a_call_carries_an_utterance_from_its_first_sample_to_its_last(server, snac, clip, codes):
    calling = StreamConfig(mode="call", room="c", media="codes")
    with Client(server.url, calling) as hearer, Client(server.url, calling) as talker:
        CallEnd(talker, snac, Recorder()).talk(chunks(clip, 480), 24_000, 1)
        played = Recorder()
        next(e for e in CallEnd(hearer, snac, played) if isinstance(e, Flushed))
    assert_same_sound(np.concatenate(played.pieces), snac.decode(codes))


def test_an_agent_hears_an_utterance_to_its_end(server, snac, clip, monkeypatch):
    monkeypatch.setattr(NoiseFloor, "is_over", lambda *_: True)  # seeded weights make no speech

    async def exchange():
        async with (
            join_call(server.url, "agents", model=snac) as hearer,
            join_call(server.url, "agents", model=snac) as talker,
        ):
            await talker.say(clip)
            return await anext(hearer)

    assert_same_sound(asyncio.run(exchange()).audio, snac.decode(snac.encode(clip)))


def test_http_streams_lines_of_codes_both_ways(server, snac, clip):
    def post(path, body):
        connection = HTTPConnection(server.url.split("/")[2], timeout=60)
        connection.request("POST", path, body)
        return connection.getresponse().read()

    samples = (clip * 32768).astype("<i2")
    lines = post("/v1/encode/stream?sample_rate=24000", samples.tobytes())
    codes = snac.encode(samples / 32768)
    assert [*map(json.loads, lines.splitlines())] == codes.tolist()
    audio = np.frombuffer(post("/v1/decode/stream?format=pcm", lines), "<i2") / 32768
    np.testing.assert_allclose(audio, snac.decode(codes)[:, 0], atol=1e-4)


@pytest.mark.xdist_group("node")
def test_the_browsers_codec_gives_pythons_codes_and_samples(server, snac, clip, codes):
    paused, utterances, concealed = run_in_node(
        """
        const codec = await loadCodec(url, { precision: "fp32" });
        const encoder = codec.encoder(), decoder = codec.decoder(), lossy = codec.decoder();
        const paused = [];
        for (let at = 0; at < clip.length; at += 1001) {
            paused.push(...encoder.push(Float32Array.from(clip.slice(at, at + 1001))));
        }
        paused.push(...encoder.flush());
        const utterances = [false, true].map((end) => [
            ...decoder.push(codes, 7), ...decoder.flush({ end }),
        ]);
        const concealed = [...lossy.push(codes, 7), ...lossy.conceal(), ...lossy.flush()];
        return [paused, utterances, concealed];
        """,
        url=http_url(server),
        clip=clip,
        codes=codes,
    )
    encoder, decoder = snac.encoder(), snac.decoder()
    assert paused == np.vstack([encoder.push(clip), encoder.flush(end=False)]).ravel().tolist()
    for audio in utterances:
        assert_same_sound(audio, snac.decode(codes))
    assert_same_sound(
        concealed, np.vstack([decoder.push(codes), decoder.conceal(), decoder.flush()])
    )
