"""The packets that the released client and server sent each other must still be understood.

Each trace lists what reached one end over a simulated line: the millisecond, the bytes, and the
frames that the release took from them, each as its first code and its count of codebooks.
"""

import json
from dataclasses import replace

import pytest
from simulated_call import READY, Recorder, conversation_of

from helpers import GOLDEN
from tonewire.clients.protocol.caller import Caller
from tonewire.codec.wire import MemberCodes, Segment
from tonewire.codec.wire.line import endpoint
from tonewire.codec.wire.line.offer import DatagramOffer
from tonewire.codec.wire.line.packetizer import Packetizer
from tonewire.codec.wire.line.plan import browser_plans
from tonewire.codec.wire.line.rtp import RtpPacket, read_ssrc
from tonewire.codec.wire.line.srtp import Srtp

TRACES = json.loads((GOLDEN / "released-call-packets.json").read_text())
OFFER = DatagramOffer(None, 8765, 7, "11" * 30, "22" * 30)


@pytest.mark.parametrize("way", ["up", "down"])
@pytest.mark.parametrize("name", TRACES)
def test_an_end_takes_the_same_frames_and_answers_as_the_release_can_read(name, way, monkeypatch):
    monkeypatch.setattr(endpoint.secrets, "token_bytes", bytes)  # the nonce of the recording
    trace = TRACES[name]
    ready = replace(READY, features=(), datagrams=OFFER if trace["udp"] else None)
    websocket, address, events = Recorder(), Recorder(), []
    if way == "up":
        ready = replace(ready, features=READY.features)
        ours = endpoint.ServerEndpoint(ready, Packetizer(0.08, 10), websocket.send, trace["line"])
    else:
        rest = (events.append, trace["line"], [address] * trace["udp"], 9)
        ours = Caller(conversation_of(ready), websocket.send, *rest)
    receive_message = ours.receive_rtp if way == "up" else ours.receive_message
    for ms, text, frames in trace[way]:
        data, now = bytes.fromhex(text), ms / 1000
        is_datagram = read_ssrc(data)
        taken = (
            ours.receive_datagram(data, address, now) if is_datagram else receive_message(data, now)
        )
        if way == "down":
            taken = [event.packet for event in events if isinstance(event, MemberCodes)]
            events.clear()
        assert [[row[0], len(row)] for each in taken for row in each.codes] == frames
        for each in taken:
            ours.packetizer.put(Segment(0, each.frame, each.codes), now)
        ours.poll(now)
    answers = [*websocket, *map(Srtp(OFFER, is_server=way == "down").open, address)]
    packets = [RtpPacket.from_bytes(answer, 10) for answer in answers]
    assert sum(len(segment.codes) for packet in packets for segment in packet.segments) > 35
    assert max(packet.report.loss for packet in packets if packet.report) <= 1000  # and no burst


def test_the_browsers_tests_have_the_servers_plans():
    recorded = json.loads((GOLDEN / "call-traces.json").read_text())["plans"]
    assert list(map(list, browser_plans(16, 10, 0.08))) == recorded
