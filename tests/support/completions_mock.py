"""A completions server, as llama.cpp's and vLLM's documentation describe theirs."""

import asyncio
import json
from contextlib import contextmanager
from types import SimpleNamespace

from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from transports import http_url, under_uvicorn


def event(text, finish_reason=None):
    choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": finish_reason}
    return f"data: {json.dumps({'object': 'text_completion', 'choices': [choice]})}\n\n"


@contextmanager
def completions_server(text):
    """It answers each prompt with `mock.text`, in pieces that end inside tokens.

    `mock.ending` is a finish_reason, or "error", "silence" or "nothing".
    """
    mock = SimpleNamespace(text=text, ending="stop", status=200, requests=[], open=0)

    async def events():
        mock.open += 1
        try:
            for at in range(0, len(mock.text), 47):
                yield event(mock.text[at : at + 47])
            while mock.ending == "silence":  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            if mock.ending == "error":
                yield 'data: {"error": {"message": "out of memory at /secret/path"}}\n\n'
            elif mock.ending != "nothing":
                yield event("", mock.ending)
            yield "data: [DONE]\n\n"
        finally:
            mock.open -= 1

    async def complete(request):
        mock.requests.append(await request.json())
        mock.key = request.headers.get("authorization")
        if mock.status != 200:
            return JSONResponse({"error": {"message": "/secret/path"}}, mock.status)
        return StreamingResponse(events(), media_type="text/event-stream")

    app = Starlette(routes=[Route("/v1/completions", complete, methods=["POST"])])
    with under_uvicorn(app) as running:
        mock.url = http_url(running, "/v1")
        yield mock


def write_dialect(path, codebook_size, codebooks=8):
    """A dialect of a user's own, whose tokens come in reverse."""
    path.write_text(
        f"""
        prompt = "[{{voice}}] {{text}}<speak>"
        token = "<a{{id}}>"
        offsets = {[100 + slot * codebook_size for slot in range(codebooks)]}
        order = {list(range(codebooks))[::-1]}
        max_characters = 40
        voices = {{ann = ["alloy"], bo = []}}
        """
    )
    return path


def spelt(codes, codebook_size):
    """[frames, codebooks] as the tokens of that dialect."""
    ids = (100 + slot * codebook_size + c for frame in codes for slot, c in enumerate(frame[::-1]))
    return "".join(f"<a{id}>" for id in ids)
