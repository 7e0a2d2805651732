"""Calls, as the server forwards them."""

import time
from contextlib import ExitStack
from itertools import islice

import numpy as np
import pytest

from helpers import wait_until
from raw import codes_message, start, talk
from tonewire.clients import (
    Cleared,
    Client,
    Flushed,
    Member,
    MemberCodes,
    StreamConfig,
)
from tonewire.server.streams import session
from transports import metric, server, serving


def member(server, room, name=""):
    return Client(server.url, StreamConfig(mode="call", room=room, name=name))


def test_each_member_gets_the_others_codes_and_the_model_never_runs(server, monkeypatch):
    monkeypatch.setattr(session, "drain_decoders", None)
    names = ["Ann", "<b>Bo</b> 🎉", ""]
    with ExitStack() as stack:
        elsewhere = stack.enter_context(member(server, "other"))
        people = [stack.enter_context(member(server, " cafe\u0301", name)) for name in names]
        ids = [person.ready.member for person in people]
        for n, person in enumerate(people):
            person.send_codes(np.full((2, n + 1), n), frame=7)
        for n, person in enumerate(people):
            events = list(islice(person, 4))
            others = [k for k in range(3) if k != n]
            assert events[:2] == [Member(ids[k], names[k], True) for k in others]
            heard = {e.member: (e.packet.frame, e.packet.codes.tolist()) for e in events[2:]}
            assert heard == {ids[k]: (7, [[k] * (k + 1)] * 2) for k in others}
        ann, bo, _ = people
        ann.set_muted(True), ann.flush()
        assert next(iter(ann)) == Flushed()
        ann.clear(), ann.end()
        assert list(ann)[-1].frames == 2
        assert list(islice(bo, 4)) == [
            Member(ids[0], "Ann", present=True, muted=True),
            Flushed(ids[0]),
            Cleared(ids[0]),
            Member(ids[0], "Ann", present=False, muted=True),
        ]
        elsewhere.end()
        assert len(list(elsewhere)) == 1
    wait_until(lambda: metric(server, "tonewire_calls") == 0)


def test_a_call_holds_eight_and_an_id_is_not_soon_reused(server):
    with ExitStack() as stack:
        people = [stack.enter_context(member(server, "full")) for _ in range(8)]
        ninth = talk(server, start("call"), path="calls/full")
        assert (ninth.last["code"], ninth.close_code) == ("call_full", 1013)
        people[0].end(), list(people[0])
        assert stack.enter_context(member(server, "full")).ready.member == 8


def test_a_flood_is_held_to_the_clock_and_can_be_cleared(server):
    with member(server, "flood") as hearer, member(server, "flood") as flooder:
        began = time.monotonic()
        flooder.send_codes(np.zeros((5000, 1), int))
        events = iter(hearer)
        next(event for event in events if isinstance(event, MemberCodes))
        time.sleep(0.3)
        flooder.clear()
        later = [*iter(lambda: next(events), Cleared(flooder.ready.member))]
    assert 0.08 * sum(len(event.packet.codes) for event in later) < time.monotonic() - began + 0.3


@pytest.mark.parametrize(
    ("messages", "code", "cause"),
    [
        ([start("call", name="a\nb")], "bad_setting", "printable"),
        ([start("call", name=5)], "bad_setting", "name must be text"),
        ([start("call", name="\ud800")], "bad_setting", "name must be"),
        ([start("call", entropy=True)], "bad_setting", "every frame"),
        ([start("roundtrip")], "bad_setting", "call goes to"),
        ([start("encode")], "bad_setting", "join the call"),
        ([start("call"), b"\1\0\0"], "unexpected_message", "takes codes"),
        ([start("call"), b"\4\0" + codes_message(0)], "unknown_message", "byte 4"),
        ([start("call"), codes_message(0)[:-1]], "bad_codes", "truncated"),
        ([start("call"), codes_message(0, 126)], "too_large", "125 frames"),
        ([start("call"), '{"type": "set", "muted": 1}'], "bad_setting", "muted must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_in_a_call_is_named(server, messages, code, cause):
    error = talk(server, *messages, path="calls/bad").last
    assert error["code"] == code
    assert cause in error["message"]
