"""Calls with no sockets, by a simulated clock. No word may be lost between two members."""

import itertools
import os
import random
from dataclasses import replace

import numpy as np
import pytest
from lines import OUTAGE, Shape
from simulated_call import READY, STEP_SECONDS, SimulatedCall

from tonewire.codec.wire import Cleared, Done, Member, MemberCodes

SEED = os.environ.get("SIMULATION_SEED", "0")
KINDS = {
    "udp": {"transport": "auto"},
    "websocket": {"transport": "websocket"},
    "plain": {"transport": None},
    "bundled": {"transport": None, "bundle": 5},
}
SEVEN_WIDE_CODES = replace(
    READY, frame_samples=2048, model_sample_rate=24000, codebooks=7, max_codebooks=7, code_bits=12
)
CLEAN = {0: Shape(delay=0.02)}
THIN = {0: Shape(kbit=3, delay=0.1)}


def numbered(first, count, codebooks=16):
    """Frames whose first two codes are their serial numbers."""
    codes = np.zeros((count, codebooks), int)
    codes[:, 0], codes[:, 1] = divmod(np.arange(first, first + count), 1024)
    return codes


def heard(listener, talker, until=np.inf):
    """The serial numbers that came by then, and before the talker was said to have left."""
    serials = []
    for at, event in listener.events:
        if at > until or (
            isinstance(event, Member) and event.id == talker.id and not event.present
        ):
            break
        if isinstance(event, MemberCodes) and event.member == talker.id:
            serials += (event.packet.codes[:, :2] @ [1024, 1]).tolist()
    return serials


class Person:
    """Does what a member may do, at random."""

    def __init__(self, call, rng, kind):
        self.member = call.join(CLEAN, **KINDS[kind])
        self.said = 0
        self.left_at = np.inf
        self._call = call
        self._rng = rng
        self._is_muted = False
        self._live_frames = 0
        self._next_at = call.now + rng.uniform(0, 0.5)
        self._resumed_at = call.now
        self._number = rng.choice([0, 40_000, 65_530])

    def act(self, may_leave):
        member, rng, now = self.member, self._rng, self._call.now
        if now < self._next_at or now > self.left_at:
            return
        if now > self._resumed_at + 1 and rng.random() < 0.05:
            self._resumed_at = now
            member.resume()
        if self._live_frames:
            self._live_frames -= 1
            self._say(1)
            self._next_at += self._call.ready.frame_seconds
            return
        self._next_at = now + rng.choice([0, 0, 0.1, 1])
        match rng.choice(["talk", "talk", "burst", "flush", "mute", "renumber", "leave"]):
            case "talk":
                self._live_frames = rng.randrange(1, 25)
            case "burst":
                self._say(rng.choice([2, 7, 8, 40]))
            case "flush":
                member.flush()
            case "mute":
                self._is_muted = not self._is_muted
                member.set_muted(self._is_muted)
            case "renumber":
                self._number = rng.randrange(65_536)
            case "leave" if may_leave:
                self.left_at = now
                member.end()

    def _say(self, count):
        self.member.say(numbered(self.said, count, self._call.ready.codebooks), self._number)
        self._number += count
        self.said += count


@pytest.mark.parametrize("ready", [READY, SEVEN_WIDE_CODES], ids=["mini", "85 ms"])
@pytest.mark.parametrize(
    "kinds", [*itertools.combinations_with_replacement(KINDS, 2)], ids="-".join
)
def test_on_a_clean_line_every_frame_reaches_every_listener_once_and_in_order(kinds, ready):
    rng = random.Random(f"{kinds} {ready.codebooks} {SEED}")
    call = SimulatedCall(ready)
    stayers = [Person(call, rng, kind) for kind in kinds]
    people = list(stayers)
    said_before = {}  # by a talker, when a listener joined
    for _ in range(round(20 / STEP_SECONDS)):
        if sum(not person.member.has_left for person in people) < 4 and rng.random() < 0.01:
            newcomer = Person(call, rng, rng.choice(kinds))
            said_before |= {(talker, newcomer): talker.said for talker in people}
            people.append(newcomer)
        for person in people:
            person.act(may_leave=person not in stayers)
        call.step()
    while any(person.member.has_unsent for person in people):
        call.step()
    call.run(1)

    assert len(people) > 2
    assert sum(person.said for person in people) > 200
    for talker, listener in itertools.permutations(people, 2):
        serials = heard(listener.member, talker.member)
        witness = next(person for person in stayers if person is not talker)
        first = said_before.get((talker, listener), 0)
        end = talker.said
        if listener.left_at < np.inf:
            end = len(heard(witness.member, talker.member, until=listener.left_at - 1))
        assert set(range(first, end)) <= set(serials)
        assert set(np.diff(serials)) <= {1}
    assert not any(person.member.participant.packetizer.dropped_frames for person in people)


@pytest.mark.parametrize("shapes", [CLEAN, THIN], ids=["clean", "thin"])
@pytest.mark.parametrize("kind", ["udp", "websocket", "plain"])
def test_a_recording_that_is_sent_at_once_comes_whole_and_at_the_pace_of_speech(kind, shapes):
    call = SimulatedCall()
    talker, listener = (
        call.join(CLEAN, **KINDS[kind]),
        call.join(shapes, 3 if shapes is THIN else None),
    )
    call.run(2)
    talker.say(buffer := numbered(0, 375)), talker.end()
    buffer[:] = 0
    call.run(33)
    assert heard(listener, talker) == list(range(375))
    assert 115 < len(heard(listener, talker, until=12)) < 131
    assert talker.events[-1][1] == Done(375, 0, 0, 0, dropped_frames=0)


@pytest.mark.parametrize("frames", range(30, 34))
@pytest.mark.parametrize("thin", ["talker", "listener"])
def test_on_a_thin_line_the_last_word_comes_before_the_leaving(thin, frames):
    call = SimulatedCall()
    talker, listener = (
        call.join(THIN, 3) if thin == who else call.join() for who in ("talker", "listener")
    )
    for member in (talker, listener):  # text may take a faster way than datagrams
        member.websocket_up._shapes = member.websocket_down._shapes = CLEAN
    call.run(2)
    call.run(0.08 * frames + 0.01, {talker: numbered(0, frames)})
    talker.end()
    call.run(3)
    assert heard(listener, talker) == list(range(frames))
    assert listener.events[-1][1] == Member(talker.id, "", present=False)


@pytest.mark.parametrize("first", ["set_muted", "flush"])
def test_a_talker_who_pauses_first_and_then_numbers_from_40000_is_heard(first):
    call = SimulatedCall()
    talker, listener = call.join(transport=None), call.join()
    call.run(0.5)
    talker.flush() if first == "flush" else (talker.set_muted(True), talker.set_muted(False))
    talker.say(numbered(0, 3), frame=40_000)
    call.run(1)
    assert heard(listener, talker) == [0, 1, 2]


def test_one_who_gets_the_id_of_a_member_whose_last_datagrams_came_late_is_heard():
    call = SimulatedCall()
    first, listener = call.join(transport=None), call.join()
    call.run(0.5)
    listener.down._shapes = {0: Shape(delay=1)}
    first.say(numbered(0, 3), frame=1000), first.end()
    call.run(2)
    for _ in range(254):
        call.server.leave(call.join(transport=None).participant)
        call.members.pop()
    second = call.join(transport=None)
    call.run(0.5)
    listener.events.clear()
    second.say(numbered(0, 3))
    call.run(2)
    assert (second.id, heard(listener, second)) == (first.id, [0, 1, 2])


@pytest.mark.parametrize("kind", ["udp", "plain"])
def test_clear_drops_what_is_held_and_nothing_that_follows(kind):
    call = SimulatedCall()
    talker, listener = call.join(CLEAN, **KINDS[kind]), call.join(CLEAN)
    talker.websocket_up._shapes = {0: Shape(delay=0.2)}  # so that datagrams can overtake
    call.run(1)
    talker.say(numbered(0, 100))
    call.run(1)
    talker.clear(), talker.say(numbered(500, 20))
    call.run(3)
    cleared = [event for _, event in listener.events].index(Cleared(talker.id))
    del listener.events[:cleared]
    assert heard(listener, talker) == list(range(500, 520))


def test_live_speech_that_has_no_way_to_go_is_dropped_and_counted():
    call = SimulatedCall()
    talker, listener = call.join(), call.join({0: OUTAGE})
    listener.has_websocket = False
    call.run(6, {talker: numbered(0, 50)})
    listener.has_websocket = True
    listener.end()
    call.run(1)
    assert listener.events[-1][1].dropped_frames == 50
