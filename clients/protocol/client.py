"""The Python client, for threads: an `AsyncClient` on an event loop of its own."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from pathlib import Path
from typing import Any, Self, TypeVar

from numpy.typing import ArrayLike

from ...codec import Prior
from ...codec.wire import ConnectError, Done, Event, Ready, StreamConfig
from ...codec.wire.line.endpoint import LineStatus
from .address import DEFAULT_URL
from .async_client import AsyncClient, State

_Result = TypeVar("_Result")


class _LoopThread:
    """Runs coroutines for other threads, until it is closed."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._closed = Future[None]()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="tonewire-client", daemon=True)
        self._thread.start()

    def call(self, function: Callable[..., Coroutine[Any, Any, _Result]], *args: Any) -> _Result:
        """Raises `CancelledError` if the loop is closed first."""
        with self._lock:
            if self._closed.done():
                raise CancelledError
            future = asyncio.run_coroutine_threadsafe(function(*args), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def close(self) -> None:
        with self._lock:
            if not self._closed.done():
                self._closed.set_result(None)
        self._thread.join()

    def _run(self) -> None:
        async def wait() -> None:
            await asyncio.wrap_future(self._closed)

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(wait())


class Client:
    """`AsyncClient` for programs that are not async, with the same arguments, methods and errors.

    Send from one thread and iterate from another, unless all that you send is short.

    Example:
        with Client("127.0.0.1:8765", StreamConfig(mode="decode")) as client:
            client.send_codes(codes)
            client.end()
            audio = [event.samples for event in client if isinstance(event, Audio)]
    """

    _thread: _LoopThread

    def __init__(
        self,
        url: str = DEFAULT_URL,
        config: StreamConfig | None = None,
        *,
        ca_file: Path | None = None,
        prior: Prior | None = None,
        reconnect_seconds: float = 0,
    ) -> None:
        self._client = AsyncClient(
            url, config, ca_file=ca_file, prior=prior, reconnect_seconds=reconnect_seconds
        )
        self._is_done = False

    def __enter__(self) -> Self:
        self._thread = _LoopThread()
        self._is_done = False
        try:
            self._thread.call(self._client.__aenter__)
        except BaseException:
            self._thread.close()
            raise
        return self

    def __exit__(self, failure: object = None, *_: object) -> None:
        try:
            self._send(self._client.__aexit__, failure)
        finally:
            self._thread.close()

    @property
    def ready(self) -> Ready:
        """The server's model, and the settings in force."""
        return self._client.ready

    @property
    def state(self) -> State:
        """`stalled`: a call with a `transport` has heard nothing of its server for some seconds."""
        return self._client.state

    @property
    def code_bytes(self) -> int:
        """The size of this client's own code messages so far, sent or received."""
        return self._client.code_bytes

    @property
    def bytes_sent(self) -> int:
        """All that it has sent: the TCP payload, but for what TLS adds."""
        return self._client.bytes_sent

    @property
    def bytes_received(self) -> int:
        """All that it has received, counted like `bytes_sent`."""
        return self._client.bytes_received

    @property
    def ip_bytes(self) -> tuple[int, int]:
        """All that it has sent, and received, as IP packets. Only on Linux is TCP's share exact."""
        return self._client.ip_bytes

    @property
    def line(self) -> LineStatus | None:
        """In a call with a `transport`: the one in use, and the line's loss and delay."""
        return self._client.line

    @property
    def waited_seconds(self) -> float:
        """In a call with a `transport`: how long the last event had lain unread."""
        return self._client.waited_seconds

    def send_audio(self, audio: ArrayLike) -> bool:
        """Send float [samples, channels] of any length. Raises `InputError` for other data."""
        return self._send(self._client.send_audio, audio)

    def send_codes(self, codes: ArrayLike, frame: int | None = None) -> bool:
        """Send [frames, codebooks]. A `frame` number that skips ahead makes a concealed gap."""
        return self._send(self._client.send_codes, codes, frame)

    def set_codebooks(self, codebooks: int) -> bool:
        """Change the bitrate, from the next frame that the server completes."""
        return self._send(self._client.set_codebooks, codebooks)

    def set_muted(self, muted: bool) -> bool:
        """Tell the others in a call that you have stopped, or started, sending codes."""
        return self._send(self._client.set_muted, muted)

    def flush(self) -> bool:
        """Have all the audio sent so far delivered, and go on. `Flushed` follows it."""
        return self._send(self._client.flush)

    def clear(self) -> bool:
        """Drop what was sent but is not yet played. `Cleared` marks the place."""
        return self._send(self._client.clear)

    def end(self) -> bool:
        """Ask for what remains, and then `Done`."""
        return self._send(self._client.end)

    def __iter__(self) -> Iterator[Event]:
        while not self._is_done:
            try:
                event = self._thread.call(self._client._next_event)
            except CancelledError:
                raise ConnectError("the client was closed") from None
            self._is_done = event is None or isinstance(event, Done)
            if event:
                yield event

    def _send(self, method: Callable[..., Coroutine[Any, Any, Any]], *args: Any) -> bool:
        try:
            return bool(self._thread.call(method, *args))
        except CancelledError:
            return False
