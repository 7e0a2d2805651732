"""What the commands that talk to a server print: news, a live line, and a summary."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ...codec.wire import (
    HEADER_BYTES,
    Event,
    Overload,
    Publisher,
    Ready,
    Reconnected,
    Renamed,
    SpeechEnd,
)
from ..live.latency import percentiles
from .console import printable

if TYPE_CHECKING:
    from ..live.relay import Relay
    from ..protocol.client import Client

_RATE_WINDOW_SECONDS = 2
_WATCH_SECONDS = 0.1
_TROUBLES = {
    "stalled": "the server is not answering",
    "reconnecting": "the connection was lost; reconnecting",
}


def tell(event: Event) -> None:
    """Say what a person would want to know of `event`."""
    match event:
        case SpeechEnd(frame):
            announce(f"speech ended at frame {frame}")
        case Reconnected(lost_seconds):
            announce(f"reconnected; {lost_seconds:.2f} s of audio was lost")
        case Renamed(name):
            announce(f"the others now see you as {name}")
        case Publisher(present):
            announce("someone is publishing" if present else "nobody is publishing")
        case Overload(0):
            announce("the server has caught up")
        case Overload(late_ms):
            announce(f"the server is overloaded, and {late_ms:.0f} ms behind")


@contextmanager
def watching(
    client: "Client", stop: threading.Event, on_tick: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Announce what becomes of an open client's connection, since a lost one gives no events.

    Once `stop` is set, a lost connection is given up, so that Ctrl-C does not wait for it.
    """
    ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=(client, stop, ended, on_tick), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _watch(
    client: "Client", stop: threading.Event, ended: threading.Event, on_tick: Callable[[], None]
) -> None:
    told_state, told_fallback = "open", None
    while not ended.wait(_WATCH_SECONDS):
        on_tick()
        state, line = client.state, client.line
        if state != told_state and state in _TROUBLES:
            announce(_TROUBLES[state])
        elif (told_state, state) == ("stalled", "open"):
            announce("the server is answering again")
        told_state = state
        if state == "reconnecting" and stop.is_set():
            client.__exit__()
        if state == "open" and line and line.fallback != told_fallback:
            told_fallback = line.fallback
            announce(f"using the websocket: {line.fallback}" if line.fallback else "using UDP")


def announce(text: str) -> None:
    """`say`, over any live line. It is one write, as another thread may be drawing that line."""
    erase = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{erase}{printable(text)}\n", end="", file=sys.stderr, flush=True)


class LiveLine:
    """One line on a terminal that is written over and over, ending with the network's rates."""

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._readings = deque[tuple[float, int, int]]()  # time, IP bytes sent and received

    def show(self, text: str) -> None:
        if not sys.stderr.isatty():
            return
        client = self._client
        now = time.monotonic()
        self._readings.append((now, *client.ip_bytes))
        while self._readings[0][0] < now - _RATE_WINDOW_SECONDS:
            self._readings.popleft()
        (then, *before), (_, *after) = self._readings[0], self._readings[-1]
        up, down = (_kbit_s(new - old, now - then) for old, new in zip(before, after, strict=True))
        rates = f"up {up}, down {down} IP kbit/s"
        if client.state in _TROUBLES:
            rates = client.state
        elif words := line_words(client):
            rates = f"{rates}, {words}"
        else:
            rates = f"codes {code_bitrate(client.ready) / 1000:.1f}, {rates}"
        # Wrapping is off while it is written, or a narrow terminal would scroll.
        line = f"\r\x1b[?7l{printable(text)}  {rates}\x1b[K\x1b[?7h"
        print(line, end="", file=sys.stderr, flush=True)


def level_meter(level_db: float) -> str:
    bars = min(max(round((level_db + 60) / 6), 0), 10)
    return f"[{'#' * bars:<10}]"


def code_bitrate(ready: Ready) -> float:
    return ready.codebooks * ready.code_bits / ready.frame_seconds


def line_words(client: "Client") -> str:
    """A call's transport, loss and delay. Empty for any other stream."""
    if (line := client.line) is None:
        return ""
    words = f"{line.transport}, {line.loss_out:.0%} lost up and {line.loss_in:.0%} down"
    if line.round_trip_seconds is None:
        return words
    return f"{words}, {1000 * line.round_trip_seconds:.0f} ms to the server and back"


def network_line(client: "Client", seconds: float) -> str:
    """All that crossed the network, handshake included, over `seconds`."""
    sent, received = client.ip_bytes
    return (
        f"network   {_kbit_s(sent, seconds)} kbit/s up and {_kbit_s(received, seconds)} down "
        f"({sent:,} and {received:,} IP bytes)"
    )


def _kbit_s(size: int, seconds: float) -> str:
    return f"{8 * size / seconds / 1000:.1f}" if seconds else "0"


def summary(relay: "Relay", *, timed: bool) -> Iterator[str]:
    ready = relay.ready
    seconds = relay.samples / ready.sample_rate
    yield f"model     {ready.model} ({ready.fingerprint})"
    yield f"audio     {seconds:.2f} s in {relay.frames} frames of {1000 * ready.frame_seconds:g} ms"
    plain = code_bitrate(ready)
    saving = ""
    if ready.entropy and relay.frames:
        coded = relay.wire_bitrate - 8 * HEADER_BYTES / ready.frame_seconds
        saving = f"{coded:.0f} entropy-coded ({1 - coded / plain:.0%} saved), "
    with_headers = f"{relay.wire_bitrate:.0f} with message headers"
    yield f"bitrate   {plain:.0f} bit/s of codes, {saving}{with_headers}"
    is_raw = ready.media == "pcm"
    yield network_line(relay.client, seconds) + ", mostly raw audio for the server to code" * is_raw
    if relay.concealed_frames:
        yield f"concealed {relay.concealed_frames} frames"
    if relay.lost_seconds is not None:
        yield f"lost      {relay.lost_seconds:.2f} s while reconnecting"
    if timed and (frames := relay.stopwatch.frames):
        reply = percentiles([frame.reply_ms for frame in frames])
        yield (
            f"latency   {max(frame.framing_ms for frame in frames):.0f} ms of framing, then "
            f"{reply['p50']:.1f} ms to the server and back (p50; p99 {reply['p99']:.1f})"
        )
