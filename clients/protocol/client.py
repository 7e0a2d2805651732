"""The Python client, for threads: an `AsyncClient` on an event loop of its own."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ...codec import Prior
from ...codec.wire import ConnectError, Done, Event, StreamConfig
from .address import DEFAULT_URL
from .async_client import AsyncClient, ClientProperties

_Arguments = ParamSpec("_Arguments")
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


def _blocking(
    method: Callable[Concatenate[AsyncClient, _Arguments], Coroutine[Any, Any, bool]],
) -> Callable[Concatenate["Client", _Arguments], bool]:
    """One of `AsyncClient`'s sends, as a method of `Client`."""

    @wraps(method)
    def send(self: "Client", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> bool:
        return self._send(partial(method, self._client, *args, **kwargs))

    return send


class Client(ClientProperties):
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

    send_audio = _blocking(AsyncClient.send_audio)
    send_codes = _blocking(AsyncClient.send_codes)
    set_codebooks = _blocking(AsyncClient.set_codebooks)
    set_muted = _blocking(AsyncClient.set_muted)
    flush = _blocking(AsyncClient.flush)
    clear = _blocking(AsyncClient.clear)
    end = _blocking(AsyncClient.end)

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
