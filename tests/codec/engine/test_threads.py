"""When idle cores are lent to a call, and when they are not."""

import gc
import itertools
import os
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from helpers import wait_until
from tonewire import codec
from tonewire.codec.engine import library, threads
from tonewire.codec.engine.library import Handle

pytestmark = pytest.mark.skipif(library.find() is None, reason="the engine was not built")


class Engine:
    """Its helpers stay for as long as they are invited, as the real one's do."""

    def __init__(self):
        self.invited, self.helping, self._changed = set(), [], threading.Condition()

    def tw_invite(self, scratch, is_open):
        with self._changed:
            (self.invited.add if is_open else self.invited.discard)(scratch)
            self._changed.notify_all()

    def tw_help(self, scratch, number):
        with self._changed:
            self.helping.append((scratch, number))
            self._changed.wait_for(lambda: scratch not in self.invited)
            self.helping.remove((scratch, number))


@pytest.fixture
def engine(monkeypatch):
    monkeypatch.setattr(threads, "_MIN_SHARE_OF_CORE", 0)
    return Engine()


def scratch(address):
    return Handle(address, lambda _: None)


def test_a_call_gets_the_idle_cores_and_gives_them_up_to_other_calls(engine):
    helpers = threads.Helpers(engine, cores=3)
    with helpers.during_call(scratch(1), wanted=7):
        wait_until(lambda: sorted(engine.helping) == [(1, 1), (1, 2)])
        with helpers.during_call(scratch(2), wanted=7):
            wait_until(lambda: engine.helping == [(2, 1)])
            with helpers.during_call(scratch(3), wanted=7):
                assert not engine.invited
    wait_until(lambda: not engine.helping)


def test_a_helper_that_gets_little_of_its_core_rests(engine, monkeypatch):
    clock = itertools.count(step=0.06)
    clocks = {"perf_counter": clock.__next__, "thread_time": lambda: 0, "monotonic": lambda: 5}
    monkeypatch.setattr(threads, "time", SimpleNamespace(**clocks))
    monkeypatch.setattr(threads, "_MIN_SHARE_OF_CORE", 0.75)
    helpers = threads.Helpers(engine, cores=2)

    def is_helped():
        with helpers.during_call(scratch(1), wanted=1):
            return bool(engine.invited)

    assert is_helped()
    wait_until(lambda: not is_helped())
    threads.time.monotonic = lambda: 60
    assert is_helped()


@pytest.mark.skipif(sys.platform != "linux", reason="only there has a thread its own priority")
def test_a_helper_has_the_priority_of_the_call_that_it_helps(engine):
    helpers, priorities = threads.Helpers(engine, cores=2), SimpleQueue()
    engine.tw_help = lambda *_: priorities.put(os.nice(0))

    def helpers_priority():
        with helpers.during_call(scratch(1), wanted=1):
            return priorities.get(timeout=30)

    with ThreadPoolExecutor(1, initializer=os.nice, initargs=(10,)) as upload:
        low = upload.submit(os.nice, 0).result()
        for _ in range(3):
            assert upload.submit(helpers_priority).result() == low
            assert helpers_priority() == os.nice(0)


def test_real_helpers_sleep_between_calls(speech, monkeypatch):
    helpers = threads.Helpers(library.require(), cores=2)
    monkeypatch.setattr("tonewire.codec.engine.model.helpers", lambda: helpers)
    before = set(threading.enumerate())
    model = codec.load("mini", threads=2)  # kept, or the helper might be the one to free it
    model.encode(speech)
    (helper,) = (t for t in set(threading.enumerate()) - before if t.name == "tonewire-helper")
    if not hasattr(time, "pthread_getcpuclockid"):
        pytest.skip("another thread's CPU time cannot be read here")
    clock = time.pthread_getcpuclockid(helper.ident)
    used = time.clock_gettime(clock)
    time.sleep(0.3)
    assert time.clock_gettime(clock) - used < 0.002


def test_a_helper_that_comes_after_its_model_is_gone_keeps_it_until_then(speech, monkeypatch):
    real, gate, has_helped = library.require(), threading.Event(), threading.Event()

    def late_help(scratch, number):
        gate.wait()
        real.tw_help(scratch, number)
        has_helped.set()

    helpers = threads.Helpers(SimpleNamespace(tw_invite=real.tw_invite, tw_help=late_help), 2)
    monkeypatch.setattr("tonewire.codec.engine.model.helpers", lambda: helpers)
    model = codec.load("mini", threads=2)
    model.encode(speech)
    loaded = weakref.ref(model.backend._engines["encoder"]._model)
    del model
    gc.collect()
    assert loaded() is not None
    gate.set()
    assert has_helped.wait(30)
    wait_until(lambda: loaded() is None)
