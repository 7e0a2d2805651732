"""The protocol's messages, to the byte, with no sockets."""

import dataclasses
import io
import json
import pickle
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from tonewire.codec import FormatError, wire
from tonewire.codec.wire import Packet, ProtocolError, StreamConfig
from tonewire.codec.wire.packets import count_frames
from tonewire.codec.wire.wav_header import wav_header_size

DEFAULTS = StreamConfig(sample_rate=16000, channels=1, codebooks=16)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)


def test_it_imports_without_audio_or_model_code():
    program = "import sys, tonewire.codec.wire; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    ours = {name.split(".")[2] for name in modules if name.startswith("tonewire.codec.")}
    assert ours <= {"wire", "bitstream", "arrays", "errors", "_moved"}
    assert not {"soundfile", "av", "safetensors", "onnxruntime", "torch", "asyncio"} & {*modules}


@pytest.mark.parametrize(
    ("packet", "golden"),
    [
        (Packet(258, np.array([[1023, 0, 1]])), "02 03 02 01 ff c0 00 04"),
        (Packet(258, np.array([[2047, 0, 1]]), 11), "03 03 02 01 ff e0 00 00 80"),
        (Packet(258, np.array([[4095, 0, 1]]), 12), "05 03 02 01 ff f0 00 00 10"),
        (Packet(65535, np.array([[1024], [1]]), 11), "03 01 ff ff 80 00 04"),
        (Packet(0, np.full((1, 32), 2047), 11), "03 20 00 00" + " ff" * 44),
    ],
)
def test_golden_code_messages(packet, golden):
    assert packet.to_bytes().hex(" ") == golden
    heard = wire.MemberCodes.from_bytes(bytes.fromhex("04 07" + golden))
    segment = wire.Segment(7, packet.frame, packet.codes)
    assert segment.to_message(packet.code_bits) == bytes.fromhex("04 07" + golden)
    assert (heard.member, heard.packet.frame) == (7, packet.frame)
    assert heard.packet.code_bits == packet.code_bits
    np.testing.assert_array_equal(heard.packet.codes, packet.codes)


@given(st.integers(1, 9), st.integers(1, 32), st.sampled_from([10, 11]), st.integers(0, 2**32))
def test_codes_of_any_shape_and_width_come_back(frames, codebooks, bits, seed):
    codes = np.random.default_rng(seed).integers(0, 1 << bits, (frames, codebooks))
    message = Packet(seed, codes, bits).to_bytes()
    assert count_frames(message) == frames
    np.testing.assert_array_equal(Packet.from_bytes(message).codes, codes)


@given(st.integers(1, 4), st.integers(0, 35) | st.integers(127, 162), st.binary(max_size=50))
def test_any_bytes_are_refused_or_read_exactly(tag, kind, rest):
    message = bytes([tag, kind]) + rest
    count_frames(message)
    with suppress(FormatError):
        assert wire.parse_packet(message).to_bytes() == message
    with suppress(FormatError):
        assert wire.MemberCodes.from_bytes(message).packet.to_bytes() == rest


@given(st.dictionaries(st.sampled_from([*wire.SETTING_NAMES, "name"]), JSON_VALUES, max_size=2))
def test_any_start_is_refused_or_taken_as_given(fields):
    try:
        settings = wire.parse_start({"type": "start", "mode": "call"} | fields, DEFAULTS)
    except ProtocolError as error:
        code = error.code
        assert code == "bad_setting"
    else:
        fields.pop("name", None)
        assert vars(settings).items() >= fields.items()


@given(st.sampled_from(["member", "done", "timing", "cleared", "new"]), st.data())
def test_any_server_text_is_an_event_or_a_clear_error(kind, data):
    names = st.sampled_from(["id", "name", "present", "frame", "member"])
    fields = data.draw(st.dictionaries(names, JSON_VALUES))
    with suppress(wire.ConnectError):
        event = wire.parse_event(json.dumps({"type": kind} | fields))
        assert (event is None) == (kind == "new")


def test_numpy_numbers_are_settings_too():
    config = StreamConfig(sample_rate=np.int32(8000), codebooks=np.int64(4), timing=np.True_)
    sent = json.loads(wire.start_message(config))
    expected = {"mode": "roundtrip", "sample_rate": 8000, "codebooks": 4, "timing": True}
    assert sent == {"type": "start"} | expected


def test_a_refusal_can_come_back_from_another_process():
    error = pickle.loads(pickle.dumps(ProtocolError("busy", "the server is full")))
    assert (type(error), error.code, str(error)) == (ProtocolError, "busy", "the server is full")


def test_settings_are_frozen_and_keep_the_token_out_of_logs():
    assert pickle.loads(pickle.dumps(DEFAULTS)) == DEFAULTS
    assert "secret" not in repr(StreamConfig(token="secret"))
    with pytest.raises(dataclasses.FrozenInstanceError):
        DEFAULTS.channels = 2


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        (" lobby\u3000", "lobby"),
        ("cafe\u0301", "café"),
        ("会議室\u3000２", None),  # noqa: RUF001
        ("👩\u200d👩\u200d👧 ❤️", None),
        ("🏴\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f", None),
        ("\U0001fae9", None),  # newer than Python 3.11's tables
    ],
)
def test_a_name_has_one_spelling(typed, name):
    assert wire.check_room(typed) == (name or typed)


@pytest.mark.parametrize("name", [" ", " .. ", "a/b", "a\nb", "a\u202eb", "a\u2028b", "\udcff"])
def test_names_that_would_mislead_are_refused(name):
    with pytest.raises(ProtocolError, match="printable"):
        wire.check_room(name)


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize(("subtype", "format"), [("PCM_16", "s16le"), ("FLOAT", "f32le")])
def test_a_wav_header_is_measured_wherever_it_is_cut(container, subtype, format):
    soundfile.write(file := io.BytesIO(), np.zeros((10, 2)), 8000, subtype, format=container)
    data = file.getvalue()
    size = len(data) - 20 * (2 if format == "s16le" else 4)
    sizes = [wav_header_size(data[:cut], 8000, 2, format) for cut in range(len(data))]
    assert sizes == [None] * size + [size] * (len(data) - size)
    with pytest.raises(ProtocolError, match=r"says 8000 Hz, 2 channel.*start said 16000 Hz"):
        wav_header_size(data, 16000, 2, format)
    assert wav_header_size(b"RIFF" + bytes(20), 8000, 2, format) == 0
