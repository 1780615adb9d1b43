"""The back ends: `asgi` for uvicorn and `wsgi` for gunicorn."""

import asyncio
import hashlib
import os
from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]


async def asgi(
    scope: Message, receive: Callable[[], Awaitable[Message]], send: Callable[[Message], Awaitable[None]]
) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.accept"})
        while (await receive())["type"] != "websocket.disconnect":
            pass
    elif scope["path"] == "/events":
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        await send({"type": "http.response.body", "body": b"data: 1\n\n", "more_body": True})
        while (await receive())["type"] != "http.disconnect":
            pass
    else:
        if scope["path"] == "/order":
            note_begun(scope["query_string"])
            await asyncio.sleep(0.02)
        # Reading the body is what makes uvicorn send 100 Continue.
        while scope["path"] != "/refuse" and (await receive()).get("more_body"):
            pass
        await send({"type": "http.response.start", "status": 401 if scope["path"] == "/refuse" else 200})
        await send({"type": "http.response.body", "body": scope["raw_path"]})


def note_begun(order: bytes) -> None:
    with open(f"begun-{os.getpid()}", "ab", buffering=0) as begun:
        begun.write(order + b"\n")


def wsgi(environ: dict[str, Any], start_response: Callable[[str, list[tuple[str, str]]], object]) -> list[bytes]:
    """Like Django, it reads only as much as Content-Length says."""
    body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    start_response("200 OK", [])
    return [hashlib.sha256(body).hexdigest().encode()]
