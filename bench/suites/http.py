"""The examples `hello`, `seda` and `seda-classic`."""

import json
from collections.abc import Callable

from harness.closed_loop import Load, get, idle_memory, races
from harness.field import EPOLL, URING, Field, example, floor, h2load, load, netty, node, rust, started
from harness.race import Rows, is_wanted, race
from harness.setup import TOOLS
from servers import Server

PLAIN = [get("/plaintext")]
BROWSER = f"Accept-Encoding: gzip, deflate, br, zstd\r\nAccept-Language: en\r\nCookie: {'c' * 540}\r\n"
UPGRADE = get(
    "/ws",
    "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Key: eWFyZHN0aWNrLW5vbmNlIQ==\r\nSec-WebSocket-Version: 13\r\n",
)


def by_h2load(requests: int, flags: str, path: str) -> Callable[[Server], float]:
    return lambda server: h2load(server, requests, [*flags.split(), f"http://127.0.0.1:{server.port}{path}"])


def http() -> Rows:
    ours, hyper, actix = example("hello"), {"hyper": rust("hyper")}, {"actix": rust("actix")}
    fastest = hyper | {"may_minihttp": rust("may")}
    everyone = fastest | actix | {"axum": rust("axum"), "Netty": netty("NettyPeer http"), "Node": node("http")}
    pipelined = Load(PLAIN, depth=16)
    yield from races(ours | everyone | floor(len(PLAIN[0]), 115), {"One at a time": Load(PLAIN), "16 pipelined": pipelined})
    yield from races(ours | fastest, {"16 pipelined, a 700-byte head": Load([get("/plaintext", BROWSER)], depth=16)})
    yield from races(ours | hyper, {"16 pipelined, JSON": Load([get("/json")], depth=16)})
    yield from races(ours | hyper | actix, {"16 pipelined, async": Load([get("/async")], depth=16)})
    yield from races(ours | hyper, {"16 pipelined, two loops": pipelined}, cpus="0,1")
    upload = b"POST /echo HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1048576\r\n\r\n" + b"x" * (1 << 20)
    yield from races(ours | hyper, {"1 MiB posted and echoed": Load([upload], connections=16)})
    with started(ours | hyper) as servers:
        yield from race("A connection each", servers, by_h2load(5000, "--h1 -c 32 -H connection:close", "/plaintext"))
    with started(ours | {"hyper": rust("hyper-h2")}) as servers:
        yield from race("HTTP/2, 32 streams", servers, by_h2load(60_000, "-c 32 -m 32", "/plaintext"))
    yield from idle_memory("Each of 10,000 idle connections", ours | fastest, PLAIN[0])


def websocket() -> Rows:
    field = example("hello") | {"tungstenite": rust("tungstenite"), "Netty": netty("NettyPeer websocket")}
    small, text = b"\x82\xbcmask" + b"x" * 60, b"\x81\xfe\x10\x00\x01\x01\x01\x01" + b"x" * 4096
    loads = {
        "60 B, 64 at a time": Load([small], depth=64, handshake=UPGRADE),
        "60 B, one at a time": Load([small], handshake=UPGRADE),
        "4 KiB of text, 8 at a time": Load([text], depth=8, connections=64, handshake=UPGRADE),
    }
    yield from races(field, loads)


def seda() -> Rows:
    for name in ("seda", "seda-classic"):
        with started(example(name)) as servers:
            yield from race(f"`{name}`", servers, by_h2load(10_000, "--h1 -c 32", "/add?a=2&b=3"))


def overload() -> Rows:
    ours = example("seda")
    field = {"`seda`": ours[URING], "`seda` on epoll": ours[EPOLL]}
    others = {"`seda-classic`": example("seda-classic")[URING], "axum": rust("axum"), "axum, limited to 16": rust("axum-limited")}
    for milliseconds in (1, 2, 20):
        for name, line in (field | others if milliseconds == 20 else field).items():
            if is_wanted(f"{name} {milliseconds} ms"):
                yield {"Server": name, "A request costs": f"{milliseconds} ms"} | surge({name: line}, milliseconds)


def surge(field: Field, milliseconds: int) -> dict[str, str]:
    with started(field) as servers:
        [server] = servers.values()
        return surge_on(server, milliseconds)


def surge_on(server: Server, milliseconds: int) -> dict[str, str]:
    """Offers half of one CPU's capacity, then ten times it, then half again."""
    capacity = 1000 / milliseconds
    report = load(TOOLS / "surge", server.port, f"/work?us={milliseconds * 1000}", capacity / 2, capacity * 10, capacity / 2)
    before, during, after = map(json.loads, report.splitlines())
    return {
        "Goodput": f"{during['served'] / capacity:.0%}",
        "Lost": f"{during['lost'] / during['offered']:.1%}",
        "99th percentile": f"{during['p99_ms']} ms",
        "Answered before, after": ", ".join(f"{calm['served'] / calm['offered']:.1%}" for calm in (before, after)),
    }
