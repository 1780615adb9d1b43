"""WebSocket echo servers."""

import zlib

from harness.field import bun, example, netty, ours_and, rust, started
from harness.loads import Load, get, races_on
from harness.race import Rows
from harness.web import records

KEY = "Sec-WebSocket-Key: eWFyZHN0aWNrLW5vbmNlIQ==\r\nSec-WebSocket-Version: 13\r\n"
UPGRADE = f"Upgrade: websocket\r\nConnection: Upgrade\r\n{KEY}"
# Each message is compressed on its own, so that every reply has the same length.
DEFLATE = "Sec-WebSocket-Extensions: permessage-deflate; server_no_context_takeover; client_no_context_takeover\r\n"
TEXT, BINARY, COMPRESSED = 0x81, 0x82, 0x40


def frame(kind: int, payload: bytes) -> bytes:
    """As a client sends it, which is masked."""
    size = len(payload)
    if size < 126:
        length = bytes([0x80 | size])
    else:
        length = b"\xfe" + size.to_bytes(2, "big") if size < 1 << 16 else b"\xff" + size.to_bytes(8, "big")
    mask = b"mask"
    return bytes([kind]) + length + mask + bytes(byte ^ mask[index % 4] for index, byte in enumerate(payload))


def messages(kind: int, size: int, depth: int = 1, connections: int = 256) -> Load:
    return Load([frame(kind, b"x" * size)], depth, connections, handshake=get("/ws", UPGRADE))


def compressed_json(size: int, connections: int) -> Load:
    deflate = zlib.compressobj(wbits=-15)
    payload = (deflate.compress(records(size)) + deflate.flush(zlib.Z_SYNC_FLUSH)).removesuffix(b"\0\0\xff\xff")
    return Load([frame(TEXT | COMPRESSED, payload)], connections=connections, handshake=get("/ws", UPGRADE + DEFLATE))


def websocket() -> Rows:
    """The WebSocket echo of the example `hello`. Each server compresses at its own default level."""
    peers = {"tungstenite": rust("tungstenite"), "Netty": netty("NettyPeer websocket"), "Bun": bun()}
    small = {
        "60 B, 64 at a time": messages(BINARY, 60, depth=64),
        "60 B, one at a time": messages(BINARY, 60),
        "4 KiB of text, 8 at a time": messages(TEXT, 4096, depth=8, connections=64),
    }
    compressed = {
        "4 KiB of JSON, compressed": compressed_json(4 << 10, connections=64),
        "256 KiB of JSON, compressed": compressed_json(256 << 10, connections=4),
    }
    with started(example("hello") | peers) as servers:
        yield from races_on(servers, small)
        yield from races_on(
            ours_and(servers, "tungstenite", "Bun"), {"1 MiB": messages(BINARY, 1 << 20, connections=8)}
        )
        yield from races_on(ours_and(servers, "Bun"), compressed)
