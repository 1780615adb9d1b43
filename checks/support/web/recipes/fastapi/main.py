"""An API with an upload, an event stream that never ends, and a WebSocket."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, UploadFile, WebSocket
from fastapi.responses import StreamingResponse

app = FastAPI()


@app.get("/client/")
def client(request: Request) -> str:
    return f"{request.url.scheme} {request.client and request.client.host}"


@app.post("/upload")
async def upload(file: UploadFile) -> int:
    return len(await file.read())


@app.get("/events")
def events() -> StreamingResponse:
    async def one_event() -> AsyncIterator[str]:
        yield "data: first\n\n"
        await asyncio.Event().wait()

    return StreamingResponse(one_event(), media_type="text/event-stream")


@app.websocket("/socket")
async def socket(peer: WebSocket) -> None:
    await peer.accept()
    await peer.send_text((await peer.receive_text()).upper())
    await peer.close()
