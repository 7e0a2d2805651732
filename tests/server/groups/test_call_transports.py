"""Calls over real sockets, with members of every kind in the same one."""

import json
import socket
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import takewhile
from types import SimpleNamespace

import numpy as np
import pytest

import transports
from helpers import free_port, get, serving, wait_until
from proxy import Proxy
from raw import codes_message, start, streaming, talk
from tonewire.clients import (
    Client,
    ConnectError,
    Done,
    Flushed,
    Member,
    MemberCodes,
    ProtocolError,
    Reconnected,
    StreamConfig,
)
from tonewire.clients.protocol import rtp_connection
from tonewire.codec import InputError, TonewireError
from tonewire.codec.wire import Segment
from tonewire.codec.wire.line.rtp import RtpPacket
from tonewire.codec.wire.line.srtp import Srtp
from tonewire.server import ServerConfig, make_ticket
from tonewire.server.access.gate import Gate
from tonewire.server.groups import call_host

CODES = np.random.default_rng(0).integers(1024, size=(12, 16))
SECRET = "0123456789abcdef" * 4


def member(server, room, transport="auto", reconnect_seconds=0, **settings):
    config = StreamConfig(mode="call", room=room, transport=transport, **settings)
    return Client(server.url, config, reconnect_seconds=reconnect_seconds)


def until_pause(client):
    """The packets that come before someone else's next pause."""
    packets = []
    for event in client:
        if isinstance(event, Flushed) and event.member is not None:
            return packets
        if isinstance(event, MemberCodes):
            packets.append(event.packet)
    raise AssertionError("the call ended")


def said_to(listener, talker, codes=CODES[:3]):
    talker.send_codes(codes), talker.flush()
    return np.concatenate([packet.codes for packet in until_pause(listener)]).tolist()


def datagrams(server, outcome):
    lines = get(server, "/metrics")[1].decode().splitlines()
    name = f'tonewire_datagrams_total{{outcome="{outcome}"}}'
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


def test_members_of_every_kind_hear_each_other(server):
    kinds = ["udp", "websocket", None]
    with ExitStack() as stack:
        people = [stack.enter_context(member(server, "kinds", kind)) for kind in kinds]
        assert [person.line and person.line.transport for person in people] == kinds
        for talker in people:
            talker.send_codes(CODES), talker.flush()
            for listener in (person for person in people if person is not talker):
                heard = np.concatenate([packet.codes for packet in until_pause(listener)])
                assert heard.tolist() == CODES.tolist()
        people[0].end()
        assert list(people[0])[-1].frames == 12


def test_a_released_client_gets_the_very_bytes_of_protocol_1(server):
    with streaming(server, "calls/old", mode="call") as old, member(server, "old", "udp") as new:
        assert json.loads(old.recv())["type"] == "member"
        new.send_codes([[1023, 0, 1]], frame=258), new.flush()
        assert old.recv().hex(" ") == "04 01 02 03 02 01 ff c0 00 04"
        assert old.recv() == '{"type":"flushed","member":1}'
        old.send(bytes.fromhex("02 03 02 01 ff c0 00 04")), old.send('{"type":"flush"}')
        (packet,) = until_pause(new)
    assert (packet.frame, packet.codes.tolist()) == (258, [[1023, 0, 1]])


@pytest.mark.parametrize("transport", [None, "udp"])
@pytest.mark.parametrize("stride", [8, 126, 200, 0])
def test_skipped_numbers_do_not_reach_the_others(server, transport, stride):
    with member(server, "skip", None) as listener, member(server, "skip", transport) as talker:
        for number in range(20):
            talker.send_codes(CODES[:1], frame=stride * number)
        talker.flush()
        packets = until_pause(listener)  # frames that are due together share one
        frames = [packet.frame + n for packet in packets for n in range(len(packet.codes))]
    assert len(frames) == 20
    assert frames == sorted(set(frames))
    assert max(np.diff(frames)) <= (8 if stride == 8 else 1)


def test_a_page_gets_bundles_of_as_many_codebooks_as_it_asks_for(server):
    with streaming(server, "calls/page", mode="call") as page, member(server, "page") as talker:
        page.recv()
        page.send('{"type":"set","bundle":7,"codebooks":4}'), page.send('{"type":"flush"}')
        assert page.recv() == '{"type":"flushed"}'
        for row in CODES[:9]:
            talker.send_codes(row[None])
        talker.set_muted(True)
        heard = []
        while sum(map(len, heard)) < 9:
            if isinstance(message := page.recv(), bytes):
                heard.append(MemberCodes.from_bytes(message).packet.codes)
    assert len(heard) < 4
    assert np.concatenate(heard).tolist() == CODES[:9, :4].tolist()


def test_bad_datagrams_are_counted_and_get_no_answer(mini):
    with (
        serving(mini, max_streams=1) as server,
        streaming(server, "calls/c", mode="call"),
        member(server, "c", "udp") as ann,
        member(server, "c", "udp") as bo,
        socket.socket(type=socket.SOCK_DGRAM) as outsider,
    ):
        offer = ann.ready.datagrams
        packet = RtpPacket(0, 0, offer.ssrc, segments=(Segment(0, 9000, CODES[:1]),))
        bad = {
            "truncated": packet.to_bytes(10)[:21],
            "oversized": packet.to_bytes(10) + bytes(1400),
            "unknown": replace(packet, ssrc=offer.ssrc ^ 1).to_bytes(10),
            "forged": replace(packet, sequence=5000).to_bytes(10),
            "replayed": Srtp(offer, is_server=False).seal(packet.to_bytes(10)),
        }
        for outcome, datagram in bad.items():
            outsider.sendto(datagram, ("127.0.0.1", offer.port))
            wait_until(lambda outcome=outcome: datagrams(server, outcome) == 1)
        assert said_to(bo, ann) == CODES[:3].tolist()
        with pytest.raises(BlockingIOError):
            outsider.recv(100, socket.MSG_DONTWAIT)


def test_where_udp_does_not_get_through(mini, monkeypatch):
    with socket.socket(type=socket.SOCK_DGRAM) as deaf:
        deaf.bind(("127.0.0.1", 0))
        elsewhere = f"localhost:{deaf.getsockname()[1]}"
        with serving(mini, max_streams=1, udp_advertise=elsewhere) as server:
            with member(server, "c") as ann, member(server, "c") as bo:
                assert ann.line.transport == "websocket"
                assert ann.line.fallback.startswith("nothing comes back from UDP port")
                assert said_to(bo, ann) == CODES[:3].tolist()
                assert len(deaf.recv(100)) == 30
            monkeypatch.setattr(rtp_connection, "PATH_SECONDS", 0.2)
            with pytest.raises(ConnectError, match="UDP does not get"), member(server, "c", "udp"):
                pass


def test_a_mounted_app_has_udp_only_if_it_is_given_a_port(mini):
    with transports.mounted(mini, max_streams=1) as server, member(server, "c") as ann:
        assert (ann.line.transport, ann.line.fallback) == ("websocket", "the server offers no UDP")
        with pytest.raises(ConnectError, match="offers no UDP"), member(server, "c", "udp"):
            pass
    with (
        transports.mounted(mini, max_streams=1, udp_port=0) as server,
        member(server, "c", "udp") as ann,
        member(server, "c") as bo,
    ):
        assert said_to(bo, ann) == CODES[:3].tolist()


def test_a_taken_udp_port_stops_only_a_server_that_was_given_it(mini):
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", port := free_port()))
        with serving(mini, max_streams=1, port=port) as server, member(server, "c") as ann:
            assert ann.line.transport == "websocket"
        with pytest.raises(TonewireError, match="UDP"), serving(mini, max_streams=1, udp_port=port):
            pass
    with pytest.raises(InputError, match="HOST:PORT"):
        ServerConfig(udp_advertise="udp://here")


def test_a_server_with_no_token_takes_only_local_datagrams():
    hosts = ["127.0.0.1", "::1", "192.0.2.1"]
    assert [*map(Gate(ServerConfig()).admits_datagram, hosts)] == [True, True, False]
    assert all(map(Gate(ServerConfig(token=SECRET)).admits_datagram, hosts))


def test_a_new_websocket_takes_over_unnoticed_while_datagrams_go_on(server, monkeypatch):
    monkeypatch.setattr(rtp_connection, "_IDLE_SECONDS", 0)
    monkeypatch.setattr(rtp_connection, "_SLOW_ANSWER_SECONDS", 1)
    with (
        Proxy(server) as proxy,
        member(server, "move", None) as bo,
        member(proxy, "move", reconnect_seconds=30, name="Ann") as ann,
    ):
        id = ann.ready.member
        ann.set_muted(True)
        next(event for event in bo if isinstance(event, Member) and event.muted)
        proxy.kill_silently()
        ann.set_muted(False)
        assert said_to(bo, ann) == CODES[:3].tolist()
        next(event for event in ann if isinstance(event, Reconnected))
        assert (ann.ready.member, ann.ready.name) == (id, "Ann")
        assert next(iter(bo)) == Member(id, "Ann", present=True, muted=False)
        ann.send_codes(CODES[:1])
        event = next(iter(bo))
        assert (event.member, event.packet.frame) == (id, 3)


def test_a_place_is_taken_over_only_with_its_key_and_its_ticket(mini):
    ticket, other = (make_ticket(SECRET, room="c", name=name) for name in ("Ann", "Eve"))
    with serving(mini, max_streams=1, token=SECRET) as server, ExitStack() as stack:
        ann = stack.enter_context(member(server, "c", token=ticket)).ready

        def gets_id(token, resume):
            return stack.enter_context(member(server, "c", token=token, resume=resume)).ready.member

        assert ann.member not in (gets_id(other, ann.resume), gets_id(ticket, "a guess é"))
        assert gets_id(ticket, ann.resume) == ann.member
        assert gets_id(ticket, ann.resume) != ann.member


def test_a_listening_ticket_cannot_talk_in_datagrams(mini):
    with (
        serving(mini, max_streams=1, token=SECRET) as server,
        member(server, "c", None, token=SECRET) as other,
        member(server, "c", "udp", token=make_ticket(SECRET, listen_only=True)) as listener,
    ):
        listener.send_codes(CODES[:1])
        with pytest.raises(ProtocolError, match="only for listening"):
            list(listener)
        other.end()
        assert not any(isinstance(event, MemberCodes) for event in other)


def test_a_member_who_has_vanished_leaves(server, monkeypatch):
    monkeypatch.setattr(call_host, "GONE_SECONDS", 0.3)
    with (
        member(server, "gone", None) as bo,
        streaming(server, "calls/gone", mode="call", transport="auto"),
    ):
        assert next(e for e in bo if isinstance(e, Member) and not e.present)


def test_a_silent_member_with_no_udp_stays(server, monkeypatch):
    monkeypatch.setattr(call_host, "GONE_SECONDS", 1.5)
    monkeypatch.setattr(rtp_connection, "QUIET_SECONDS", 0.1)
    with member(server, "silent", "websocket") as ann, member(server, "silent", None) as bo:
        time.sleep(2)
        assert said_to(ann, bo) == CODES[:3].tolist()


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([start("call", transport="tcp")], "transport must be one of"),
        ([start("call", transport="auto", line=1)], "2 kbit/s or more"),
        ([start("call", line=4)], "need a transport"),
        ([start("call", transport="auto"), b"\x80\x60"], "truncated"),
        ([start("call"), RtpPacket(0, 0).to_bytes(10)], "byte 128"),
        ([start("call"), '{"type":"set","bundle":8,"codebooks":4}'], "bundle must be"),
        ([start("call", transport="auto"), codes_message(0)[:-1]], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_named(server, messages, cause):
    assert cause in talk(server, *messages, path="calls/bad").last["message"]


@pytest.mark.parametrize("transport", ["udp", "websocket", None])
@pytest.mark.parametrize("ends", [True, False], ids=["ends", "hangs up"])
def test_what_is_sent_at_once_just_before_leaving_all_comes(server, transport, ends):
    with member(server, "last") as listener:
        with member(server, "last", transport) as talker:
            talker.send_codes(CODES)
            if ends:
                talker.end()
        events = takewhile(lambda event: getattr(event, "present", True), listener)
        heard = [event.packet.codes for event in events if isinstance(event, MemberCodes)]
    assert np.concatenate(heard).tolist() == CODES.tolist()


@pytest.mark.long
def test_half_a_minute_in_one_send_comes_whole_to_one_who_reads_it_afterwards(server):
    codes = np.resize(CODES, (375, 16))
    with member(server, "long", "udp") as listener, member(server, "long", "udp") as talker:
        assert talker.send_codes(codes)
        talker.end()
        assert list(talker)[-1] == Done(375, 0, 0, 0, dropped_frames=0)
        assert np.concatenate([p.codes for p in until_pause(listener)]).tolist() == codes.tolist()


@pytest.mark.parametrize("transport", ["websocket", None])
def test_after_a_blip_a_member_is_who_she_was(server, monkeypatch, transport):
    monkeypatch.setattr(rtp_connection, "OUTAGE_SECONDS", 0.5)
    monkeypatch.setattr("tonewire.clients.protocol.connection.QUIET_SECONDS", 0.2)
    monkeypatch.setattr("tonewire.clients.protocol.connection.ANSWER_SECONDS", 0.5)
    with (
        Proxy(server) as proxy,
        member(proxy, f"blip {transport}", transport, 30, name="Ann") as ann,
    ):
        before = ann.ready
        proxy.kill_silently()
        next(event for event in ann if isinstance(event, Reconnected))
        assert (ann.ready.member, ann.ready.name) == (before.member, "Ann")


def test_so_is_one_who_has_no_key_but_not_while_her_first_link_answers(server):
    with Proxy(server) as proxy, member(proxy, "twins", None, name="Ann"):
        with member(server, "twins", None, name="Ann") as second:
            assert second.ready.name == "Ann (2)"
            second.end(), list(second)
        proxy.kill_silently()
        with member(server, "twins", None, name="Ann") as third:
            assert third.ready.name == "Ann"
        proxy.cut()


def test_a_caller_tries_udp_by_the_other_ip_version_too(mini, monkeypatch):
    """The name has an IPv6 address first, where only the websocket listens."""
    find = socket.getaddrinfo

    def both(host, *arguments, **options):
        hosts = ["::1", "127.0.0.1"] if host == "localhost" else [host]
        return [found for each in hosts for found in find(each, *arguments, **options)]

    with serving(mini, max_streams=1, host="::1", udp_host="127.0.0.1") as server:
        monkeypatch.setattr(socket, "getaddrinfo", both)
        named = SimpleNamespace(url=server.url.replace("[::1]", "localhost"))
        with member(named, "six", "udp") as ann, member(named, "six", None) as bo:
            assert said_to(bo, ann) == said_to(ann, bo) == CODES[:3].tolist()
