"""What a listener makes of a talker's packets."""

from types import SimpleNamespace

import numpy as np
import pytest
from lines import CLEAN, Shape, score_pieces
from simulated_call import SimulatedCall
from simulated_room import sent_frames

from tonewire.clients import Done, Member, MemberCodes, Packet
from tonewire.clients.live.call import CallEnd
from tonewire.clients.live.jitter import JitterBuffer
from tonewire.clients.live.local_codec import PacketDecoder
from tonewire.clients.live.mixer import SilentPlayer
from tonewire.codec.wire.timeline import LONGEST_CALL_GAP

FRAME = 1280


def skipping(stride, count=40):
    return [Packet(stride * n, np.zeros((1, 16), int)) for n in range(count)]


def test_a_room_listener_conceals_no_more_than_the_time_that_has_passed(mini):
    decoder = PacketDecoder(mini, 16000, 1)
    for number, packet in enumerate(skipping(126)):
        decoder.push(packet, now=0.08 * number)
    assert decoder.concealed_frames < 20
    before = decoder.concealed_frames
    decoder.push(Packet(126 * 39 + 11, np.zeros((1, 16), int)), now=10)
    assert decoder.concealed_frames == before + 10


class Events(list):
    """Stands in for a client."""

    waited_seconds = 0


def played_by_a_caller(mini, packets):
    played = []
    events = Events([Member(0, "", True), *(MemberCodes(0, packet) for packet in packets)])
    list(CallEnd(events, mini, SimpleNamespace(play=lambda audio, _: played.append(len(audio)))))
    return sum(played) / FRAME


def test_a_caller_plays_no_skipped_numbers(mini):
    assert 39 < played_by_a_caller(mini, skipping(126)) <= 40


def test_a_caller_that_decodes_too_slowly_skips_and_counts(mini):
    client = Events([Member(0, "", True), MemberCodes(0, *skipping(1, 1)), Done(0, 0, 0, 0, 2)])
    client.waited_seconds = 1.5
    list(end := CallEnd(client, mini, None))
    assert end.dropped_frames == 3


def test_the_last_word_of_one_who_leaves_is_played(speech):
    player = SilentPlayer(16000, 1, 0, "live")
    player.stream.stopped = False
    player.play(speech[8000:16000], voice=3)
    player.remove(3)
    player.fill(out := np.zeros((8000, 1), np.float32))
    np.testing.assert_allclose(out, speech[8000:16000])
    player.remove(4)
    assert not player._voices


@pytest.mark.long
@pytest.mark.parametrize("turns_at", [0, 8])
@pytest.mark.parametrize(
    ("shape", "told", "most_added"),
    [
        (Shape(kbit=8, delay=0.1), None, 0.45),
        (Shape(kbit=16, delay=0.15, loss=0.2), None, 0.6),
        (Shape(kbit=4, delay=0.1), 4, 0.9),
        (Shape(kbit=3, delay=0.1), 3, 0.9),
    ],
    ids=["8", "lossy", "4", "3"],
)
def test_speech_is_understood_across_a_bad_line(mini, speech, shape, told, most_added, turns_at):
    said = np.concatenate([np.pad(speech, ((n, 0), (0, 0))) for n in (16000, 0, 24000, 3000, 0, 0)])
    frames = [
        row if is_open else None
        for row, is_open in zip(mini.encode(said), sent_frames(said), strict=False)
    ]
    call = SimulatedCall()
    far, near = call.join({0: CLEAN, turns_at: shape}, told, seed=2), call.join(seed=9)
    call.run(48, {far: frames, near: frames})
    heard = near.heard

    decoder = PacketDecoder(mini, 16000, 1, longest_gap=LONGEST_CALL_GAP)
    buffer = JitterBuffer(16000, 1, 0.04, "live")
    blocks = np.zeros((4800, 160, 1), np.float32)
    for step, block in enumerate(blocks):
        while heard and heard[0][0] <= step / 100:
            at, segment = heard.pop(0)
            if segment.is_pause:
                buffer.pause()
            else:
                buffer.put(decoder.push(Packet(segment.frame, segment.codes), at))
        buffer.fill(block)
    delays, scores = score_pieces(said[:, 0], blocks.ravel(), turns_at)
    clean_delay = 0.16
    assert np.median(delays) - clean_delay < most_added
    assert scores.mean() > 0.85
