"""Calls on seeded lines, by a simulated clock. One member is across the line."""

from dataclasses import replace

import numpy as np
import pytest
from lines import CLEAN, OUTAGE, Shape
from simulated_call import READY, Recorder, SimulatedCall, conversation_of

from tonewire.clients.protocol.caller import Caller
from tonewire.codec.wire import Packet, Segment
from tonewire.codec.wire.line.endpoint import ServerEndpoint
from tonewire.codec.wire.line.offer import DatagramOffer
from tonewire.codec.wire.line.packetizer import Packetizer
from tonewire.codec.wire.line.rtp import Report, RtpPacket
from tonewire.codec.wire.line.srtp import BadDatagram, Srtp

CODES = np.random.default_rng(0).integers(1024, size=(2000, 16))
CODES[:, 0] = np.arange(2000) % 1024  # the server renumbers, so a frame is known by this
TALK = list(CODES)
THIN = Shape(kbit=8, delay=0.1)
LOSSY = Shape(kbit=16, delay=0.15, loss=0.2)


class Heard:
    """What one member had of another's frames that were made from `start` to `end`."""

    def __init__(self, listener, talker, start, end):
        made, talker = listener.call.made, talker.id
        rows = [
            (codes[0], at, codes)
            for at, segment in listener.heard
            for codes in segment.codes
            if segment.member == talker
        ]
        numbers = [frame for frame, _, _ in rows]
        assert numbers == sorted(set(numbers)), "frames come once, and in order"
        assert all((codes == CODES[frame, : len(codes)]).all() for frame, _, codes in rows)
        wanted = {frame for (id, frame), at in made.items() if id == talker and start <= at < end}
        rows = [row for row in rows if row[0] in wanted]
        self.share = len(rows) / len(wanted)
        self.delays = np.array([at - made[talker, frame] for frame, at, _ in rows])
        self.codebooks = np.mean([len(codes) for _, _, codes in rows])


def member(*arguments, **options):
    """The first in a new call."""
    return SimulatedCall().join(*arguments, **options)


def both_talk(far, seconds, each_step=lambda now: None):
    near = far.call.join(seed=99)
    far.call.run(seconds, {far: TALK, near: TALK}, each_step)
    return near


def both_ways(far, start, end, **options):
    near = both_talk(far, end + 2, **options)
    return [Heard(near, far, start, end), Heard(far, near, start, end)]


def test_a_clean_line_gets_each_frame_whole_and_at_once():
    far = member()
    for heard in both_ways(far, 0.1, 10):
        assert (heard.share, heard.codebooks) == (1, 16)
        assert heard.delays.max() < 0.035  # the simulation's steps
    assert far.up.kbit(1, 10) < 7.6
    assert not far.websocket_up.sent


@pytest.mark.parametrize("turns_at", [0, 5])
@pytest.mark.parametrize(
    ("shape", "told", "most_delay", "fewest_codebooks"),
    [
        (THIN, None, 0.25, 16),
        (Shape(kbit=6, delay=0.1), None, 0.5, 15),
        (Shape(kbit=4, delay=0.1), None, 0.9, 10),
        (Shape(kbit=4, delay=0.1), 4, 0.55, 12),
        (Shape(kbit=3, delay=0.1), 3, 0.7, 10),
        (Shape(kbit=2, delay=0.1), 2, 0.9, 5),
    ],
)
def test_a_thin_line_is_fitted(shape, told, most_delay, fewest_codebooks, turns_at):
    for heard in both_ways(member({0: CLEAN, turns_at: shape}, told), 14, 24):
        assert heard.share == 1
        assert np.percentile(heard.delays, 95) < most_delay
        assert heard.codebooks >= fewest_codebooks


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("shape", "least_share"),
    [
        (LOSSY, 0.98),
        (Shape(kbit=16, delay=0.15, loss=0.2, burst=3), 0.95),
        (Shape(kbit=16, delay=0.15, loss=0.3, burst=4), 0.9),
        (Shape(kbit=64, delay=0.05, jitter=0.2, duplicates=0.3), 0.98),
        (Shape(kbit=5, delay=0.1, queue=0.1), 0.9),
    ],
    ids=["loss", "bursts", "long bursts", "reordering and duplicates", "no queue"],
)
def test_copies_stand_in_for_what_is_lost(shape, least_share, seed):
    for heard in both_ways(member({0: CLEAN, 3: shape}, seed=seed), 10, 35):
        assert heard.share > least_share
        assert np.median(heard.delays) < 0.55


def test_a_line_that_recovers_gets_its_sound_back():
    far = member({0: Shape(kbit=4, delay=0.1), 10: CLEAN})
    for heard in both_ways(far, 50, 55):
        assert (heard.codebooks, heard.delays.max() < 0.035) == (16, True)


def test_one_thin_line_lowers_nobody_elses_sound():
    call = SimulatedCall()
    thin, talker, other = call.join({0: Shape(kbit=3)}, 3), call.join(), call.join()
    call.run(8, {talker: TALK})
    assert Heard(thin, talker, 2, 6).codebooks == 10
    assert Heard(other, talker, 2, 6).codebooks == 16
    assert talker.down.kbit(2, 6) < 0.5


def test_three_talkers_share_one_thin_listeners_line():
    thin = member({0: THIN}, 8)
    talkers = [thin.call.join() for _ in range(3)]
    thin.call.run(12, dict.fromkeys(talkers, TALK))
    for talker in talkers:
        heard = Heard(thin, talker, 3, 10)
        assert (heard.share, heard.delays.max() < 0.8, heard.codebooks >= 10) == (1, True, True)


def test_after_an_outage_of_ten_seconds_nothing_late_comes():
    far = member({0: THIN, 5: OUTAGE, 15: THIN})

    def cut(now):
        far.has_websocket = not 5 <= now < 15

    near = both_talk(far, 22, cut)
    for listener, talker in ((near, far), (far, near)):
        assert Heard(listener, talker, 3, 20).delays.max() < 0.7
        assert Heard(listener, talker, 17, 20).share == 1
    assert far.status.plan.copies == ()


def test_the_websocket_carries_the_call_while_udp_does_not():
    far = member({0: OUTAGE, 6: CLEAN, 12: OUTAGE})
    transports = {}

    def note(now):
        transports[int(now)] = (far.status.fallback, far.participant.endpoint.is_on_udp(now))

    near = both_talk(far, 20, note)
    assert [transports[second] for second in (3, 10, 18)] == [
        ("nothing comes back from UDP port 8765", False),
        (None, True),
        ("UDP stopped getting through", False),
    ]
    for span in ((1.2, 11.9), (16, 19)):
        assert Heard(near, far, *span).share == Heard(far, near, *span).share == 1


def test_a_websocket_that_is_held_up_is_not_filled():
    far = member({0: CLEAN, 2: Shape(delay=20)}, transport="websocket")
    both_talk(far, 12)
    assert far.websocket_up.kbit(6, 12) == far.websocket_down.kbit(6, 12) == 0


def test_a_new_address_keeps_the_call():
    far = member({0: THIN})
    nonces = set()

    def move(now):
        nonces.add(far.connection.caller._nonce)
        if now >= 5:
            far.address = ("203.0.113.1", 2)

    up, down = both_ways(far, 2, 10, each_step=move)
    assert (up.share, down.share > 0.9, far.connection.caller.has_moved) == (1, True, True)
    assert len(nonces - {None}) == 2  # one challenge for each address


def test_silence_costs_almost_nothing_and_is_told_once():
    far = member({0: LOSSY})
    near = far.call.join()
    far.call.run(30, {near: TALK[:40] + [None] * 400})
    assert max(near.up.kbit(6, 30), near.down.kbit(6, 30)) < 0.3
    assert max(far.up.kbit(6, 30), far.down.kbit(6, 30)) < 0.5
    assert sum(segment.is_pause for _, segment in far.heard) == 1


OFFER = DatagramOffer.with_new_keys(None, 1, 7)


def server_end(offer=OFFER):
    websocket = Recorder()
    ready = replace(READY, datagrams=offer)
    return ServerEndpoint(ready, Packetizer(0.08, 10), websocket.send, None), websocket


def test_frame_numbers_wrap():
    (sender, sent), (receiver, _) = server_end(None), server_end(None)
    sender.packetizer.put(Segment(0, 65534, CODES[:2]), 0)
    sender.packetizer.put(Segment(0, 0, CODES[2:4]), 0)
    sender.poll(0)
    (segment,) = receiver.receive_rtp(*sent, 0)
    assert (segment.frame, segment.end) == (65534, 2)
    assert receiver.receive_rtp(*sent, 0) == []


def test_a_caller_who_resumes_with_no_route_for_udp_goes_on_by_its_websocket():
    far = member()
    far.call.run(1)
    conversation, websocket = conversation_of(replace(READY, datagrams=OFFER)), Recorder()
    caller = Caller(conversation, websocket.send, print, None, [], 1, far.connection.caller)
    caller.send(Packet(0, CODES[:1]).to_bytes(), 1)
    caller.poll(1)
    caller.receive_message(RtpPacket(0, 0, report=Report(0, 0, 0, 0)).to_bytes(10), 1.1)
    caller.poll(1.1)
    assert [len(RtpPacket.from_bytes(each, 10).segments) for each in websocket] == [0, 1]


def test_an_address_gets_only_a_nonce_until_it_has_sent_that_back():
    server, websocket = server_end()
    client = Srtp(OFFER, is_server=False)
    elsewhere, third = Recorder(), Recorder()
    hears_well = Report(0, 0, 0, 0)
    claimed_bytes = 0
    for step in range(100):  # a member who claims to be elsewhere, and guesses
        now = step / 10
        claim = client.seal(RtpPacket(step, 0, 7, bytes(8), hears_well).to_bytes(10))
        server.receive_datagram(claim, elsewhere, now)
        server.packetizer.put(Segment(1, step, CODES[:1]), now)
        server.poll(now)
        claimed_bytes += len(claim)
    answers = [RtpPacket.from_bytes(client.open(data), 10) for data in elsewhere]
    assert not any(answer.segments for answer in answers)
    assert 0 < sum(map(len, elsewhere)) <= claimed_bytes

    # The right nonce proves only the address that it was sent to.
    answer = client.seal(RtpPacket(100, 0, 7, answers[-1].nonce, hears_well).to_bytes(10))
    server.receive_datagram(answer, third, 11)
    server.packetizer.put(Segment(1, 100, CODES[:1]), 11)
    server.poll(11)
    assert [len(data) for data in third] == [30]
    assert (len(elsewhere), len(websocket)) == (len(answers), 0)


def test_what_was_not_sealed_for_this_end_changes_nothing():
    server, websocket = server_end()
    sealer, source = Srtp(OFFER, is_server=False), Recorder()
    plain = RtpPacket(1, 0, 7, segments=(Segment(0, 0, CODES[:1]),)).to_bytes(10)
    good = sealer.seal(plain)
    too_many = RtpPacket(2, 0, 7, segments=(Segment(0, 0, np.zeros((1, 17), int)),)).to_bytes(10)
    bad = [good[:length] for length in range(len(good))]
    bad += [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good))]
    bad += [plain, good + bytes(2000), Srtp(OFFER, is_server=True).seal(plain)]
    for datagram in [*bad, sealer.seal(too_many)]:
        with pytest.raises(BadDatagram):
            server.receive_datagram(datagram, source, 0)
        server.poll(0)
    assert len(source) == len(websocket) == 0
    assert len(server.receive_datagram(good, source, 0)) == 1
    with pytest.raises(BadDatagram, match="replayed"):
        server.receive_datagram(good, Recorder(), 0)


def test_a_talker_who_stops_without_a_word_gives_its_share_back():
    call = SimulatedCall()
    thin, steady, brief = call.join({0: THIN}, 8), call.join(), call.join()
    call.run(8, {steady: TALK, brief: TALK[:20]})
    assert thin.participant.packetizer.load(0, call.now).talkers == 1
    assert Heard(thin, steady, 4, 6).codebooks == 16


@pytest.mark.parametrize("seed", range(2))
def test_a_lossy_line_is_not_taken_for_a_dead_one_while_one_end_only_listens(seed):
    far = member({0: LOSSY}, seed=seed)
    far.call.join()
    far.call.run(100, {far: TALK})
    assert far.websocket_up.kbit(5, 100) == 0
    assert len([at for at, _ in far.websocket_down.sent if at > 5]) == 1  # a keepalive


def test_the_websocket_is_kept_open_in_a_silence_rather_than_in_speech():
    far = member({0: THIN})
    far.call.run(95, {far: TALK[:450] + [None] * 20 + TALK[450:]})
    assert [round(at) for at, _ in far.websocket_down.sent] == [36, 91]
