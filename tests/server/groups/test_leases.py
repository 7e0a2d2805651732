"""What one guest of a call can take from the others: leases, streams and names."""

import json
from contextlib import ExitStack

import pytest

import helpers
from helpers import metric, wait_until
from raw import END, Replies, dial, start
from tonewire.codec.wire.names import clean_person
from tonewire.server import make_ticket
from tonewire.server.access.names import told_apart
from tonewire.server.groups import leases
from tonewire.server.streams.overload import OverloadMonitor

SECRET = "s" * 32


@pytest.fixture
def call(mini, monkeypatch):
    """Opens a websocket at one call's path, on a server of 12 streams."""
    monkeypatch.setattr(leases, "_CLOSING_SECONDS", 0.1)
    with helpers.serving(mini, token=SECRET, max_streams=12) as server, ExitStack() as stack:

        def enter(token, mode="call", path="calls/c", **fields):
            socket = stack.enter_context(dial(server, path, close_timeout=0))
            socket.send(start(mode, token=token, **fields))
            socket.answer = json.loads(socket.recv(30))
            socket.outcome = socket.answer.get("code", "in")
            return socket

        enter.server = server
        yield enter


def guest(name):
    return make_ticket(SECRET, "c", name=name)


def outcomes(call, count, *arguments):
    return [call(*arguments).outcome for _ in range(count)]


def test_listeners_take_no_talkers_seat(call):
    assert set(outcomes(call, 20, make_ticket(SECRET, "c", listen_only=True))) == {"in"}
    assert outcomes(call, 9, SECRET) == ["in"] * 8 + ["call_full"]


def test_listeners_cannot_fill_the_server_against_talkers(mini):
    with helpers.serving(mini, max_streams=1, max_listeners=1) as server, ExitStack() as stack:
        answers = []
        for path, mode in [("rooms/r", "listen"), ("rooms/r", "listen"), ("calls/c", "call")]:
            socket = stack.enter_context(dial(server, path))
            socket.send(start(mode))
            answers.append(json.loads(socket.recv())["type"])
    assert answers == ["ready", "error", "ready"]


def test_a_member_gets_one_encoder_and_a_decoder_for_each_other_talker(call):
    ann = guest("Ann")
    member, bo, _ = call(ann), call(guest("Bo")), call(guest("Cy"))
    assert call(guest("Outside"), "decode").outcome == "bad_setting"
    streams = [call(ann, mode) for mode in ("encode", "encode", "decode", "decode", "decode")]
    assert [stream.outcome for stream in streams] == ["in", "busy", "in", "in", "busy"]

    bo.send(END)
    assert "has left" in Replies(streams[3]).last["message"]
    assert metric(call.server, "tonewire_streams") == 2
    member.send(END)
    assert [Replies(streams[n]).last["type"] for n in (0, 2)] == ["error", "error"]
    wait_until(lambda: metric(call.server, "tonewire_load") == 0)


def test_one_listening_ticket_gets_a_share_of_the_streams_however_often_it_joins(call):
    call(guest("Ann"))
    ticket = make_ticket(SECRET, "c", listen_only=True)
    outcomes(call, 12, ticket)
    assert outcomes(call, 12, ticket, "decode").count("in") == 3
    assert call(SECRET, "roundtrip", "stream").outcome == "in"


def test_a_full_server_refuses_the_newcomer_and_no_member(call):
    tickets = [guest(name) for name in ("Ann", "Bo", "Cy")]
    for ticket in tickets:
        call(ticket)
        assert call(ticket, "encode").outcome == "in"
    assert outcomes(call, 4, SECRET, "roundtrip", "stream") == ["in"] * 3 + ["busy"]
    assert call(guest("Di")).outcome == "busy"  # each of the three would need a decoder for her
    for ticket in tickets:
        assert outcomes(call, 2, ticket, "decode") == ["in", "in"]


def test_a_tickets_name_is_fixed_and_nobody_else_goes_by_it(call):
    watcher = call(SECRET)
    call(SECRET, name="ann")
    call(guest("Ann"), name="The boss")
    call(SECRET, name="\u0410n\u200dn")
    seen = [json.loads(watcher.recv(30)) for _ in range(4)]
    assert [(member["id"], member["name"]) for member in seen] == [
        (1, "ann"),
        (1, "ann (2)"),
        (2, "Ann"),
        (3, "\u0410n\u200dn (3)"),
    ]


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("\u3164", ""),
        ("\u2800\u200d\ufe0f", ""),
        ("\u202eAnn\u200b", "Ann"),
        ("Ann \u3164\u00a0 Lee", "Ann Lee"),
        ("👩\u200d💻 Zoë", "👩\u200d💻 Zoë"),
    ],
)
def test_a_name_is_cleaned(given, shown):
    assert clean_person(given) == shown


def test_only_names_that_look_alike_are_numbered():
    assert told_apart("Bill", ["BiII"]) == "Bill (2)"
    assert told_apart("Zoë", ["Zoe", "Ann"]) == "Zoë"
    assert told_apart("", [""]) == ""
    assert len(told_apart("x" * 64, ["x" * 64])) <= 64


def test_a_guests_number_is_not_for_the_taking():
    assert told_apart("guest  7", []) == "guest  7 (2)"
    assert told_apart("Guest House", []) == "Guest House"


def test_one_who_is_renamed_is_told(call):
    first = call(SECRET, name="Ann")
    call(guest("Ann"))
    assert json.loads(first.recv(30)) == {"type": "renamed", "name": "Ann (2)"}


def test_a_member_who_resumes_on_an_overloaded_server_keeps_its_lease(call, monkeypatch):
    ann, bo = guest("Ann"), guest("Bo")
    member = call(ann, transport="auto").answer
    call(bo), call(bo, "encode"), call(ann, "encode")
    monkeypatch.setattr(OverloadMonitor, "is_overloaded", True)
    assert call(guest("Cy")).outcome == "busy"
    assert call(ann, transport="auto", resume=member["resume"]).answer["member"] == member["member"]
    assert outcomes(call, 1, ann, "encode") == outcomes(call, 1, ann, "decode") == ["in"]


def test_a_member_outlives_its_ticket(call):
    ticket = make_ticket(SECRET, "c", seconds=1)
    member = call(ticket).answer
    wait_until(lambda: call(ticket, "listen", "rooms/c").outcome == "unauthorized")
    call(guest("Newcomer"))
    assert call(ticket, "decode").outcome == "in"
    assert call(ticket).outcome == call(ticket, "decode", "calls/other").outcome == "unauthorized"
    assert call(ticket, resume=member["resume"]).answer["member"] == member["member"]


def test_a_member_is_replaced_only_if_the_newcomer_is_let_in(call):
    old, *others = (call(SECRET, name=f"Ann {n}") for n in range(8))
    key = old.answer["resume"]
    assert call("wrong", replaces=key).outcome == "unauthorized"
    assert call(guest("Bo"), replaces="a guess").outcome == "call_full"
    assert call(guest("Ann 0"), replaces=key).answer["name"] == "Ann 0"
    news = [json.loads(others[0].recv(30)) for _ in range(9)][7:]
    assert [(member["id"], member["present"]) for member in news] == [(0, False), (8, True)]


def test_each_stream_ends_with_its_own_member_though_they_share_a_token(call):
    ann, bo = call(SECRET), call(SECRET)
    anns, _ = (call(SECRET, "encode", resume=each.answer["resume"]) for each in (ann, bo))
    ann.send(END)
    assert "has left" in Replies(anns).last["message"]
    assert metric(call.server, "tonewire_streams") == 1
