"""A client of a plain completions server, such as llama.cpp's or vLLM's."""

import logging
from collections.abc import AsyncGenerator, Mapping
from typing import Any

import httpx2
import msgspec

from ...codec.wire import ProtocolError

log = logging.getLogger("tonewire.server")

_CONNECT_SECONDS = 5
_LOGGED_BYTES = 300


class UpstreamError(ProtocolError):
    """The completions server failed. Its address and its own words go only to the log."""

    def __init__(self, cause: str, detail: object = "") -> None:
        super().__init__("internal", f"the completions server {cause}")
        log.error("%s: %a", self, str(detail)[:_LOGGED_BYTES])


class _Choice(msgspec.Struct):
    text: str = ""
    finish_reason: str | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice]


class Completions:
    """One server's.

    Args:
        url: It ends in `/v1`.
        key: Sent as a bearer token, if given.
        seconds: How long the server may send nothing.
    """

    def __init__(self, url: str, key: str | None, seconds: float) -> None:
        self._url = f"{url.rstrip('/')}/completions"
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._timeout = httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
        self._tls = httpx2.create_ssl_context()  # once, since it reads every certificate

    async def text(self, request: Mapping[str, Any]) -> AsyncGenerator[str, None]:
        """Yield the completion as it comes. Closing this cancels the request.

        Raises:
            UpstreamError: The server fails, or stops before the model has.
        """
        body = {**request, "stream": True}
        try:
            async with (
                httpx2.AsyncClient(
                    verify=self._tls, timeout=self._timeout, trust_env=False
                ) as client,
                client.stream("POST", self._url, json=body, headers=self._headers) as response,
            ):
                if not response.is_success:
                    detail = await anext(response.aiter_bytes(), b"")
                    raise UpstreamError(f"answered {response.status_code}", detail)
                async for event in httpx2.EventSource(response):
                    for choice in _choices_in(event.data):
                        yield choice.text
                        if choice.finish_reason == "stop":
                            return
                        if choice.finish_reason:
                            raise UpstreamError(f"cut the speech off ({choice.finish_reason:.20})")
        except httpx2.TimeoutException as error:
            raise UpstreamError("did not answer in time", repr(error)) from error
        except httpx2.HTTPError as error:
            raise UpstreamError("cannot be reached, or has gone", repr(error)) from error
        raise UpstreamError("stopped before the speech had ended")


def _choices_in(value: str) -> list[_Choice]:
    if value in ("", "[DONE]"):
        return []
    try:
        return msgspec.json.decode(value, type=_Chunk).choices
    except msgspec.DecodeError:
        raise UpstreamError("sent an error in place of text", value) from None
