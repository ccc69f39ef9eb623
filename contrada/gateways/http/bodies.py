"""Reading a request's JSON, and answering with JSON, whole or as a stream."""

import json
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any

import trio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from contrada.errors import InputError
from contrada.files.json_events import without_repeats

MAX_BODY_SIZE = 64 * 1024

Write = Callable[[bytes], Awaitable[None]]


async def read_object(request: Request, max_size: int = MAX_BODY_SIZE) -> dict[str, Any]:
    # A form cannot send this type, and another site's script would need leave first.
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise HTTPException(415, "send JSON, with Content-Type: application/json")
    return parse_object(await read_body(request, max_size))


async def read_body(request: Request, max_size: int) -> bytes:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > max_size:
            raise HTTPException(413, f"a request holds at most {max_size:,} bytes: send less")
    return bytes(body)


def parse_object(text: str | bytes) -> dict[str, Any]:
    try:
        value = json.loads(text, object_pairs_hook=without_repeats)
    except RecursionError:
        raise InputError("this JSON is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"not valid JSON: {str(error).partition('; use sys')[0]:.200}") from None
    if not isinstance(value, dict):
        raise InputError('send a JSON object, such as {"price": 5}')
    return value


def text_in(body: dict[str, Any], key: str) -> str:
    if not isinstance(text := body.get(key), str):
        raise InputError(f"the request needs {key!r}, as a string")
    return text


def json_line(value: object) -> bytes:
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def json_response(value: object, status: int = 200) -> Response:
    return Response(json_line(value), status, media_type="application/json")


class Stream(Response):
    """Runs `produce` until it returns or the reader leaves, or for HEAD until its first write.

    Until its first write it may read the request's body, and what it raises is the answer. After
    that it must write within every `PATIENCE_SECONDS`.
    """

    def __init__(self, media_type: str, produce: Callable[[Write], Awaitable[None]]) -> None:
        self.media_type = media_type
        self._produce = produce
        self.until_sent = ExitStack()
        """What `produce` enters here is left only after the response's last byte."""
        self.status_code = 200
        # Without this, nginx would hold the pieces back.
        self.init_headers({"x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def cancel_on_leaving() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            nursery.cancel_scope.cancel()

        async def write(data: bytes) -> None:
            nonlocal started
            if not started:
                started = True
                nursery.start_soon(cancel_on_leaving)
                start = {"status": self.status_code, "headers": self.raw_headers}
                await send({"type": "http.response.start", **start})
            if scope["method"] == "HEAD":
                nursery.cancel_scope.cancel()
                await trio.lowlevel.checkpoint()
            await send({"type": "http.response.body", "body": data, "more_body": True})

        with self.until_sent:
            async with trio.open_nursery() as nursery:
                await self._produce(write)
                nursery.cancel_scope.cancel()
            await send({"type": "http.response.body"})
