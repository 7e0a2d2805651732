"""The packets that the released client and server sent each other must still be understood.

Each trace lists what reached one end over a simulated line: the millisecond, the bytes, and the
frames that the release took from them, each as its first code and its count of codebooks.
"""

import json
from dataclasses import replace

import msgspec
import pytest
from simulated_call import READY, SERVER

from helpers import GOLDEN
from tonewire.codec.wire import Segment
from tonewire.codec.wire.line import endpoint
from tonewire.codec.wire.line.offer import DatagramOffer
from tonewire.codec.wire.line.packetizer import Packetizer
from tonewire.codec.wire.line.plan import browser_plans
from tonewire.codec.wire.line.rtp import RtpPacket, read_ssrc
from tonewire.codec.wire.line.srtp import Srtp

TRACES = json.loads((GOLDEN / "released-call-packets.json").read_text())
OFFER = DatagramOffer(None, SERVER[1], 7, "11" * 30, "22" * 30)


@pytest.mark.parametrize("way", ["up", "down"])
@pytest.mark.parametrize("name", TRACES)
def test_an_end_takes_the_same_frames_and_answers_as_the_release_can_read(name, way, monkeypatch):
    monkeypatch.setattr(endpoint.secrets, "token_bytes", bytes)  # the nonce of the recording
    trace = TRACES[name]
    ready = replace(READY, features=(), datagrams=OFFER if trace["udp"] else None)
    packetizer = Packetizer(0.08, 10)
    if way == "up":
        ours = endpoint.ServerEndpoint(
            replace(ready, features=READY.features), packetizer, trace["line"]
        )
    else:
        ours = endpoint.ClientEndpoint(ready, packetizer, trace["line"], [SERVER] * trace["udp"], 9)
    theirs = Srtp(OFFER, is_server=way == "down")
    answers = []
    for ms, text, frames in trace[way]:
        data, now = bytes.fromhex(text), ms / 1000
        taken = (
            ours.receive_datagram(data, SERVER, now)
            if read_ssrc(data)
            else ours.receive_message(data, now)
        )
        assert [[row[0], len(row)] for segment in taken for row in segment.codes] == frames
        packetizer.put([Segment(0, s.frame, s.codes) for s in taken], now)
        answers += [theirs.open(data) if to else data for data, to in ours.poll(now)]
    packets = [RtpPacket.from_bytes(answer, 10) for answer in answers]
    assert sum(len(segment.codes) for packet in packets for segment in packet.segments) > 35
    assert max(packet.report.loss for packet in packets if packet.report) <= 1000  # and no burst


def test_the_browsers_tests_have_the_servers_plans():
    recorded = json.loads((GOLDEN / "call-traces.json").read_text())["plans"]
    assert list(msgspec.to_builtins(browser_plans(16, 10, 0.08))) == recorded
