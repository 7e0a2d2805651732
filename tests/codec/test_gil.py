"""Threads that take turns at their Python."""

import threading
from functools import partial

import pytest

from tonewire import codec
from tonewire.codec.system.gil import stepping_aside, taking_turns


def test_the_turn_is_given_up_for_the_model_and_taken_again(speech, monkeypatch):
    model, lock, held = codec.load("mini"), threading.Lock(), []

    def watched(step, *arguments):
        held.append(lock.locked())
        return step(*arguments)

    for name in ("encode", "decode"):
        monkeypatch.setattr(model.backend, name, partial(watched, getattr(model.backend, name)))
    with taking_turns(lock):
        model.decoder().push(model.encoder().push(speech[:1280]))
        assert lock.locked()
    assert held == [False, False]
    assert not lock.locked()


def test_a_failure_gives_up_the_turn():
    lock = threading.Lock()
    with pytest.raises(KeyError), taking_turns(lock), stepping_aside():
        raise KeyError
    assert not lock.locked()


def test_a_slow_turn_is_neither_waited_out_nor_ended_by_another():
    lock = threading.Lock()
    with lock:
        with taking_turns(lock), stepping_aside():
            assert lock.locked()
        assert lock.locked()
