"""Whether a request may come in at all: by its address, its `Host`, its origin and its token."""

import hmac
from urllib.parse import unquote, urlsplit

from starlette.requests import HTTPConnection

from ...codec.wire import ProtocolError
from ..config import MIN_TOKEN_BYTES, TOKEN_ADVICE, ServerConfig, is_guessable, is_loopback
from .tickets import Grant, read_ticket, secret_bytes

_PROXY_HEADERS = ("forwarded", "via", "x-real-ip", "x-forwarded-", "cf-connecting-ip")


class Forbidden(ProtocolError):
    """A refusal that no token would lift.

    Attributes:
        reason: "not_local" or "origin".
    """

    def __init__(self, reason: str, cause: str, advice: str) -> None:
        super().__init__("unauthorized", f"{cause}; {advice}")
        self.reason = reason
        self.cause = cause


class Gate:
    """Each check raises `ProtocolError` if the answer is no."""

    def __init__(self, config: ServerConfig) -> None:
        token = config.token
        self._token = token
        self._is_local_only = is_guessable(token) if token else not config.allow_no_token
        self.origins = [origin.lower().rstrip("/") for origin in config.origins]

    def check_reach(self, request: HTTPConnection) -> None:
        """For every request. Without a sound token, only this machine's programs are served."""
        if not self._is_local_only or not (why := _why_not_local(request)):
            return
        lacks = "no token"
        advice = "give it one, or allow none (--allow-no-token, allow_no_token=True)"
        if self._token:
            lacks = f"no token of {MIN_TOKEN_BYTES} bytes or more"
            advice = TOKEN_ADVICE
        cause = f"this server has {lacks}, so it serves only local requests, and {why}"
        raise Forbidden("not_local", cause, advice)

    def admits_datagram(self, host: str) -> bool:
        """`check_reach` for a call's datagram, from that IP address."""
        return not self._is_local_only or is_loopback(host)

    def check_origin(self, request: HTTPConnection) -> None:
        """Browsers let any page open a websocket, post a form or play a sound, but they say so."""
        origin = request.headers.get("origin")
        if origin is None and self._token is None:  # with a token, the page must show a ticket
            origin = _embedding_origin(request)
        if origin is None or origin.lower() in self.origins:
            return
        if origin.lower().partition("://")[2] != request.headers.get("host", "?").lower():
            cause = f"the origin {origin!a:.100} is not allowed on this server"
            raise Forbidden("origin", cause, "see --origin")

    def check_operator(self, request: HTTPConnection) -> None:
        """For the metrics, which are for this machine and for holders of the token itself."""
        if _why_not_local(request) and self.authorize_bearer(request).ticket:
            raise ProtocolError("unauthorized", "this needs the server's token, not a ticket")

    def authorize(self, offered: object) -> Grant:
        """What the token or ticket in a `start` message allows."""
        return self._authorize(secret_bytes(offered) if isinstance(offered, str) else b"")

    def authorize_bearer(self, request: HTTPConnection) -> Grant:
        """The same for `Authorization: Bearer`."""
        return self.authorize(self.bearer(request))

    def bearer(self, request: HTTPConnection) -> str:
        """The token or ticket in that header, where browsers must percent-encode it."""
        scheme, _, text = request.headers.get("authorization", "").partition(" ")
        if self._token is None or scheme.lower() != "bearer":
            return ""
        return self._token if self._is_token(text.encode("latin-1")) else unquote(text)

    def authorize_player(self, request: HTTPConnection) -> Grant:
        """A media player may send no headers, so its address can hold a ticket."""
        if self._token is None or "ticket" not in request.query_params:
            return self.authorize_bearer(request)
        grant = self.authorize(request.query_params["ticket"])
        if not grant.listen:
            raise ProtocolError(
                "unauthorized", "addresses get logged, so ?ticket= takes only a listen-only ticket"
            )
        return grant

    def _authorize(self, offered: bytes) -> Grant:
        if self._token is None or self._is_token(offered):
            return Grant()
        if not offered:
            raise ProtocolError("unauthorized", "a token is needed, and none was given")
        return read_ticket(offered, self._token)

    def _is_token(self, offered: bytes) -> bool:
        return self._token is not None and hmac.compare_digest(offered, secret_bytes(self._token))


def _embedding_origin(request: HTTPConnection) -> str | None:
    """The other page whose tag, such as `<audio>`, made this request. A tag sends no `Origin`."""
    site = request.headers.get("sec-fetch-site")  # sent only over HTTPS, or to localhost
    if site in ("same-origin", "none") or request.headers.get("sec-fetch-dest") == "document":
        return None
    if referrer := request.headers.get("referer"):
        return "/".join(referrer.split("/")[:3])
    return site and "null"


def is_proxied(request: HTTPConnection) -> bool:
    """Left to its defaults, nginx adds no header, but it gives itself away by speaking HTTP/1.0."""
    has_header = any(name.startswith(_PROXY_HEADERS) for name in request.headers)
    return has_header or request.scope.get("http_version") == "1.0"


def _why_not_local(request: HTTPConnection) -> str | None:
    if is_proxied(request):
        return "this one came through a proxy"
    if request.client is None or not is_loopback(request.client.host):
        return "this one came from another machine"
    # A foreign site can point its own name at 127.0.0.1, and its page is then "same origin" here.
    if not is_loopback(_host_name(request.headers.get("host", ""))):
        return "this one's Host is not localhost"
    return None


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
