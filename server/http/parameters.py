"""Checks on a request's query and headers. Each raises `InputError`."""

from collections.abc import Collection

from starlette.requests import Request

from ...codec import InputError


def check_names(request: Request, *known: str) -> None:
    """A misspelt parameter would silently leave its default in force."""
    if unknown := sorted(request.query_params.keys() - known):
        raise InputError(f"there is no parameter {unknown[0]!r:.40}, only {', '.join(known)}")


def choice(request: Request, name: str, choices: Collection[str]) -> str | None:
    if (value := request.query_params.get(name)) is not None and value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}")
    return value


def integer(request: Request, name: str, most: int = 1_000_000) -> int | None:
    if (text := request.query_params.get(name)) is None:
        return None
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= most):
        raise InputError(f"{name} must be an integer from 1 to {most}")
    return int(text)


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").startswith("multipart/")


def check_body(request: Request, may_be_form: bool = False) -> None:
    if is_form(request) and not may_be_form:
        raise InputError("send the bytes as the body itself, not in a form")
    if (coding := request.headers.get("content-encoding", "identity")) != "identity":
        raise InputError(f"send the body as it is, with no Content-Encoding ({coding!a:.20})")
