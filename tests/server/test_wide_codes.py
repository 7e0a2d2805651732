"""A model with 32 codebooks of 11 bits, through everything that carries codes."""

import numpy as np
import pytest
import soundfile

import helpers
from helpers import assert_same_codes
from raw import END, codes_message, pcm, start, talk
from tonewire import codec
from tonewire.clients import Client, MemberCodes, Packet, StreamConfig
from tonewire.clients.cli.app import run
from tonewire.codec import InputError, files


@pytest.fixture(scope="module")
def mimi(small_mimi):
    return codec.load(small_mimi, threads=1)


@pytest.fixture(scope="module")
def server(mimi):
    with helpers.serving(mimi, max_streams=4) as running:
        yield running


def test_codes_have_their_own_first_byte_and_the_models_counts(server, mimi, speech):
    replies = talk(server, start("encode", format="f32le"), pcm(speech[:9000], "f32le"), END)
    expected = {"codebooks": 16, "max_codebooks": 32, "code_bits": 11, "codebook_size": 2048}
    assert replies.texts[0].items() >= expected.items()
    assert {(message[0], len(message)) for message in replies.code_messages} == {(3, 4 + 22)}
    assert_same_codes(replies.codes, mimi.encode(speech[:9000]))
    assert replies.codes.max() > 1023


def test_codes_of_the_wrong_width_are_refused_both_ways(server, mini):
    assert (
        "these codes have 10 bits"
        in talk(server, start("decode"), codes_message(0)).last["message"]
    )
    wide = Packet(0, np.zeros((1, 16), int), 11).to_bytes()
    with helpers.serving(mini, max_streams=1) as narrow:
        assert "these codes have 11 bits" in talk(narrow, start("decode"), wide).last["message"]


@pytest.mark.parametrize(("sending", "hearing"), [("publish", "listen"), ("call", "call")])
def test_rooms_and_calls_carry_all_32(server, sending, hearing):
    codes = np.arange(2016, 2048)[None]
    with (
        Client(server.url, StreamConfig(mode=hearing, room="r", media="codes")) as hearer,
        Client(server.url, StreamConfig(mode=sending, room="r", media="codes")) as sender,
    ):
        with pytest.raises(InputError, match="2047"):
            sender.send_codes(codes + 1)
        sender.send_codes(codes)
        event = next(event for event in hearer if isinstance(event, Packet | MemberCodes))
    np.testing.assert_array_equal(getattr(event, "packet", event).codes, codes)


@pytest.mark.parametrize("where", [[], ["--local-codec"]])
def test_stream_reports_and_stores_the_width(server, small_mimi, speech, tmp_path, capsys, where):
    soundfile.write(said := tmp_path / "a.wav", speech[:8000], 16000)
    options = ["--url", server.url, "--codebooks", "32", "--model", str(small_mimi), *where]
    assert run(["stream", str(said), "-o", str(tmp_path / "a.twr"), *options]) == 0
    assert "4400 bit/s of codes" in capsys.readouterr().err
    files.decode_file(tmp_path / "a.twr", tmp_path / "b.wav", model=small_mimi)
    assert soundfile.info(tmp_path / "b.wav").frames == 8000
