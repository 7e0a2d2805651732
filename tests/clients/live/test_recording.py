"""A call's recording: on a simulated clock, and then by the real command."""

import signal
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from browser import run_in_node
from helpers import failure, intelligibility, level_db, run, started, wait_until
from tonewire.assets import SPEECH_CLIP
from tonewire.clients import Client, Member, Packet, StreamConfig
from tonewire.clients.live.recording import CallRecording
from tonewire.codec import FormatError, InputError, files
from tonewire.codec.bitstream.twr import Writer
from tonewire.codec.files.formats.array_file import header_for
from tonewire.codec.files.formats.twr_file import open_twr

ANN = Member(0, "Ann", True)


@pytest.fixture
def call(mini, tmp_path):
    clock = SimpleNamespace(now=100.0)
    clock.recording = CallRecording(tmp_path, "c", mini, lambda *_: None, lambda: clock.now)

    def say(talker, codes, at, number=0):
        """Live, from frame `at` of the call."""
        for index, frame in enumerate(codes):
            clock.now = 100 + 0.08 * (at + index + 1)
            clock.recording.add(talker, Packet(number + index, np.array([frame])))

    clock.say = say
    return clock


def frames_of(path):
    with open_twr(path) as file:
        return [frame.tolist() for block in file for frame in block]


def places(path):
    """Where the frames are whose codes are all one number, as the tests' talkers say."""
    return {frame[0]: at for at, frame in enumerate(frames_of(path)) if len(set(frame)) == 1}


def marks(*numbers):
    return [[number] * 16 for number in numbers]


def talkers(folder):
    return [dict(files.file_info(p).header.tags)["artist"] for p in sorted(folder.iterdir())]


def test_talkers_share_one_timeline_through_pauses_and_losses(call, tmp_path):
    call.say(ANN, marks(1, 2), at=10)
    call.say(ANN, marks(3), at=15, number=2)  # late, but in turn
    call.say(ANN, marks(4), at=16, number=5)  # two were lost
    call.recording.pause(0)
    call.say(ANN, marks(5), at=20, number=6)
    call.say(ANN, marks(6), at=50, number=7)  # after a pause that it did not announce
    call.say(Member(1, "", True), marks(7), at=3000)
    call.recording.close()
    ann, guest = sorted(tmp_path.iterdir())
    assert places(ann) == {1: 10, 2: 11, 3: 12, 4: 15, 5: 20, 6: 50}
    assert places(guest) == {7: 3000}
    assert files.file_info(ann).frames == files.file_info(guest).frames == 3001
    assert talkers(tmp_path) == ["Ann", "guest 2"]


def test_who_rejoins_goes_on_and_namesakes_are_kept_apart(call, tmp_path):
    name = "../../x/CON:"
    call.say(Member(0, name, True), marks(1), at=0)
    call.say(Member(1, name, True), marks(2), at=1)
    call.say(Member(2, "", True), marks(3), at=2)
    for id in range(3):  # as when the recorder reconnects
        call.recording.leave(id)
    call.say(Member(0, name, True), marks(4), at=5)
    call.say(Member(7, name, True), marks(5), at=6)
    call.say(Member(8, "", True), marks(6), at=7)
    call.say(Member(2, "", True), marks(7), at=8)
    paths = sorted(tmp_path.iterdir())
    assert [path.name for path in paths] == [f"talker-{n}.twr" for n in (1, 2, 3, 4)]
    assert [*map(places, paths)] == [{1: 0, 4: 5}, {2: 1, 5: 6}, {3: 2, 7: 8}, {6: 7}]
    assert talkers(tmp_path) == [name, name, "guest 3", "guest 9"]


def test_changing_codebooks_are_kept_as_they_came(call, tmp_path, mini, speech):
    counts = [12] * 20 + [16] * 30 + [8] * 100
    said = [row[:count].tolist() for row, count in zip(mini.encode(speech), counts, strict=False)]
    call.say(ANN, said, at=25)
    path = tmp_path / "talker-1.twr"  # never closed
    assert frames_of(path)[25:] == said
    files.decode_file(path, tmp_path / "a.wav", mini)
    heard, _ = files.read_audio(tmp_path / "a.wav")
    assert level_db(heard[:30000]) < -60
    assert intelligibility(speech, heard[32000:]) > 0.88
    for convert in (files.decode_file, lambda *paths: files.encode_file(mini, *paths)):
        with pytest.raises(InputError, match="16 codebooks, not 12"):
            convert(path, tmp_path / "a.npy")
    files.encode_file(mini, path, tmp_path / "a.npy", codebooks=8)
    assert np.load(tmp_path / "a.npy")[25:].tolist() == [row[:8] for row in said]


def test_javascript_decodes_each_block_with_its_own_codebooks(call, tmp_path):
    call.say(ANN, said := [[1] * 12, [2] * 16, [3] * 3], at=0)
    body = """
        const file = readTwr(Uint8Array.from(bytes)), pushed = [];
        const push = (codes, count) => new Float32Array(pushed.push([count, ...codes]));
        const model = { ...file.model, codebooks: 16, codebookSize: 1024 };
        [...file.decode({ model, decoder: () => ({ push, flush: () => new Float32Array() }) })];
        return pushed;
    """
    pushed = run_in_node(body, bytes=[*(tmp_path / "talker-1.twr").read_bytes()])
    assert pushed == [[len(frame), *frame] for frame in said]


@pytest.mark.parametrize("payload", [b"\0\0", b"\2\0\0", b"\x21" + bytes(42)])
def test_a_block_whose_count_does_not_fit_its_size_is_damage(mini, tmp_path, payload):
    with (tmp_path / "a.twr").open("wb") as file:
        Writer(file.write, replace(header_for(mini, 16), tags=(("a", "b"),)))._emit(4, 1, payload)
    with pytest.raises(FormatError, match="impossible header"):
        frames_of(tmp_path / "a.twr")


def test_a_recorder_with_no_devices_is_seen_and_may_be_killed(server, tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    folder = tmp_path / "new" / "call"
    arguments = ["call", "minutes", "--url", server.url, "--record", folder]
    with (
        Client(server.url, StreamConfig(mode="call", room="minutes", name="Ann")) as ann,
        started(*arguments, "--as", "Bo", env={"PYTHONPATH": str(tmp_path)}) as recorder,
    ):
        seen = next(event for event in ann if event.muted)
        assert (seen.name, seen.recording) == ("Bo (recording)", True)
        for mark in marks(1, 2, 3):
            ann.send_codes([mark])
            time.sleep(0.08)
        path = folder / "talker-1.twr"
        wait_until(lambda: path.exists() and path.stat().st_size and 3 in places(path))
        recorder.send_signal(signal.SIGKILL)
    assert frames_of(path)[-1] == [3] * 16
    run("decode", path, "-o", tmp_path / "ann.wav")
    assert "holds a recording already" in failure(*arguments)


def test_a_recorder_who_talks_is_recorded_and_the_terminal_tells_of_another(server, tmp_path):
    (tmp_path / "talker-9.twr").touch()
    options = ["--input", SPEECH_CLIP, "--no-playback", "--seconds", 1.5, "--as", "Bo", "--force"]
    with Client(server.url, StreamConfig(mode="call", room="both", recording=True)):
        said = run("call", "both", "--url", server.url, "--record", tmp_path, *options).stderr
    assert "guest 1 (recording) is here\nthis call is being recorded" in said
    assert talkers(tmp_path) == ["Bo"]


def test_one_who_resumes_cannot_begin_to_record_unseen(server):
    config = StreamConfig(mode="call", room="resumed", name="Bo")
    with Client(server.url, config) as bo:
        again = replace(config, resume=bo.ready.resume, recording=True)
        with Client(server.url, again), Client(server.url, replace(config, name="Ann")) as ann:
            assert next(iter(ann)).recording
