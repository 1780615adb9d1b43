"""Crowds of the web server's clients. Each client keeps within its own limits, and together they would fill the caps.

While a crowd is there, a bystander must be served. The crowd then vanishes, and the server must give back what it took.
"""

import base64
import contextlib
import http.client
import select
import signal
import socket
import ssl
import struct
import time
from collections.abc import Callable, Iterator, Sequence

from endurance import KEPT_BYTES, expect_descriptors
from targets import MIB, PATIENCE_SECONDS, Target, comes_true
from web_site import LISTED_FILES, SMALL_FILES, Site, web_site

CLIENTS = 3000
STREAMS = 200
# A pool's wait is longer, so a bystander that has to queue behind the crowd fails.
BYSTANDER_SECONDS = 8
DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8
END_STREAM, END_HEADERS = 1, 4
# The lines that wait for a stalled access log are kept until it takes them.
WAITING_LOG_BYTES = 32 * MIB

Crowd = Callable[[Site], Iterator[socket.socket]]


def connect(site: Site, port: int | None = None) -> socket.socket:
    """A client whose kernel holds little for it, and which resets its connection when it is closed."""
    client = site.server.new_socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.settimeout(PATIENCE_SECONDS)
    client.connect(("127.0.0.1", port or site.server.port))
    return client


def offer(client: socket.socket, data: bytes) -> socket.socket:
    """Sends as much as the kernel takes at once. The server may have refused the client already."""
    client.setblocking(False)
    with contextlib.suppress(OSError):
        client.send(data)
    return client


def request(path: str, *fields: str, method: str = "GET") -> bytes:
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: soak", *fields, "", ""]).encode()


def sending(data: bytes, count: int = CLIENTS) -> Crowd:
    return lambda site: (offer(connect(site), data) for _ in range(count))


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack("!I", len(payload))[1:] + struct.pack("!BBI", kind, flags, stream) + payload


def http2(paths: Sequence[str], window_bytes: int, body: bytes = b"") -> bytes:
    """A connection's first bytes, with a stream for each path. A `body` is the start of a long upload on each."""
    parts = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        frame(SETTINGS, 0, 0, struct.pack("!HI", 4, window_bytes)),
        frame(WINDOW_UPDATE, 0, 0, struct.pack("!I", 1 << 30)),
    ]
    for index, path in enumerate(paths):
        fields = {":method": "POST" if body else "GET", ":scheme": "http", ":authority": "soak", ":path": path}
        fields |= {"content-length": str(1 << 30)} if body else {}
        block = b"".join(b"\0%c%s%c%s" % (len(k), k.encode(), len(v), v.encode()) for k, v in fields.items())
        parts.append(frame(HEADERS, END_HEADERS | (0 if body else END_STREAM), 2 * index + 1, block))
        parts += [frame(DATA, 0, 2 * index + 1, body)] if body else []
    return b"".join(parts)


def uploading(head: bytes, piece: bytes, count: int) -> Crowd:
    def crowd(site: Site) -> Iterator[socket.socket]:
        clients = list(sending(head, count)(site))
        yield from clients
        for _ in range(MIB // 2 // len(piece)):
            for client in clients:
                with contextlib.suppress(OSError):
                    client.send(piece)

    return crowd


def tls_downloads(site: Site) -> Iterator[socket.socket]:
    for _ in range(CLIENTS):
        yield offer(site.tls.wrap_socket(connect(site, site.tls_port)), request("/large"))


def tls_handshakes(site: Site) -> Iterator[socket.socket]:
    """Half stop after their hello, and half inside one that is as long as a message may be."""
    hello, long_start = ssl.MemoryBIO(), b"\x01\x00\xff\x00" + bytes(16_000 - 4)
    with contextlib.suppress(ssl.SSLWantReadError):
        site.tls.wrap_bio(ssl.MemoryBIO(), hello).do_handshake()
    records = b"".join(
        b"\x16\x03\x01" + struct.pack("!H", 16_000) + part for part in [long_start, *[bytes(16_000)] * 3]
    )
    for start in [hello.read(), records]:
        for _ in range(CLIENTS // 2):
            yield offer(connect(site, site.tls_port), start)


def ask_all(site: Site, requests: Sequence[bytes]) -> socket.socket:
    """Sends the requests on one connection, and waits until the last has been answered."""
    client, unsent = site.server.connect(), memoryview(b"".join([*requests, request("/missing", "Connection: close")]))
    client.setblocking(False)
    while True:
        readable, writable, _ = select.select([client], [client] if unsent else [], [], PATIENCE_SECONDS)
        assert readable or writable, "the server has stopped answering"
        if writable:
            unsent = unsent[client.send(unsent) :]
        if readable and not client.recv(MIB):
            return client


def long_log_lines(site: Site) -> Iterator[socket.socket]:
    yield ask_all(site, [request("/missing", "User-Agent: " + "\x80" * 15_000)] * 5000)


def many_addresses(site: Site) -> Iterator[socket.socket]:
    addresses = (socket.inet_ntoa(struct.pack("!I", (10 << 24) + index)) for index in range(250_000))
    yield ask_all(site, [request("/limited", f"X-Forwarded-For: {address}") for address in addresses])


def password_guesses(site: Site) -> Iterator[socket.socket]:
    for index in range(CLIENTS):
        guess = base64.b64encode(b"ann:%d" % index).decode()
        yield offer(connect(site), request("/private", f"Authorization: Basic {guess}", "Padding: " + "x" * 30_000))


def reloads(site: Site) -> Iterator[socket.socket]:
    """Each configuration leaves behind a download and an event stream that began under it."""
    for _ in range(200):
        yield from (offer(connect(site), request(path)) for path in ["/large", "/app/events"])
        site.server.process.send_signal(signal.SIGHUP)
        fetch(site, "/app/ok")


def open_files(site: Site) -> Iterator[socket.socket]:
    for first in range(0, LISTED_FILES, 50):
        yield offer(connect(site), http2([f"/many/{first + index}" for index in range(50)], 0))


SMALL_PATHS = [f"/small-{index % SMALL_FILES}" for index in range(STREAMS)]
CROWDS: dict[str, Crowd] = {
    "downloads": tls_downloads,
    "small-files": sending(b"".join(map(request, SMALL_PATHS[:20]))),
    "listings": sending(request("/many/"), 400),
    "handshakes": tls_handshakes,
    "relayed": sending(request("/app/bytes")),
    "compressed": sending(request("/app/text", "Accept-Encoding: br"), 400),
    "events": sending(request("/app/events")),
    "tunnels": sending(request("/app/tunnel", "Connection: upgrade", "Upgrade: flood")),
    "stalled-back-end": uploading(
        request("/other-app/stall", f"Content-Length: {1 << 30}", method="POST"), bytes(65_536), CLIENTS
    ),
    "gathered": uploading(
        request("/app/ok", "Transfer-Encoding: chunked", method="POST") + b"10000000\r\n", bytes(65_536), 500
    ),
    "http2-files": open_files,
    "http2-small-files": sending(http2(SMALL_PATHS[:50], 0), 400),
    "http2-unread": sending(http2(["/large"], 1 << 30)),
    "http2-relayed": sending(http2(["/app/bytes"] * STREAMS, 0), 30),
    "http2-back-end": sending(http2(["/http2-app/large"] * STREAMS, 0), 30),
    "http2-uploads": sending(http2(["/other-app/stall"] * STREAMS, 0, bytes(10_000)), 100),
    "log": long_log_lines,
    "rate-limit": many_addresses,
    "passwords": password_guesses,
    "reloads": reloads,
}


def fetch(site: Site, path: str, headers: dict[str, str] | None = None) -> None:
    with contextlib.closing(http.client.HTTPConnection(*site.server.address, timeout=BYSTANDER_SECONDS)) as client:
        client.request("GET", path, headers=headers or {})
        response = client.getresponse()
        body = response.read()
        assert response.status == 200, f"a bystander got {response.status} for {path}: {body[:200]!r}"


def serve_bystander(site: Site) -> None:
    # Twice each, since the loops take connections in turn.
    for path in ["/small-0", "/large", "/app/ok", "/http2-app/small-0"]:
        fetch(site, path)
        fetch(site, path)
    fetch(site, "/private", {"Authorization": "Basic " + base64.b64encode(b"ann:secret").decode()})


def await_rest(site: Site) -> None:
    """Waits until the server has done all that the crowd lets it do."""

    def is_resting() -> bool:
        before = site.server.cpu_ns()
        time.sleep(0.5)
        site.server.descriptors()
        return site.server.cpu_ns() - before < 5_000_000

    comes_true(is_resting, 2 * PATIENCE_SECONDS)


def withstand(target: Target, name: str) -> str:
    with web_site(target) as site:
        server = site.server
        serve_bystander(site)
        descriptors, memory = server.descriptors(), server.resident_bytes("RssAnon")
        with contextlib.ExitStack() as stack:
            count = len([stack.enter_context(client) for client in CROWDS[name](site)])
            await_rest(site)
            held = server.descriptors() - descriptors
            serve_bystander(site)
        # A few connections to back ends stay open for the next request.
        expect_descriptors(server, descriptors + 16)
        kept_bytes = KEPT_BYTES + (WAITING_LOG_BYTES if name in ("log", "rate-limit") else 0)
        comes_true(lambda: server.resident_bytes("RssAnon") < memory + kept_bytes)
        after = server.resident_bytes("RssAnon")
        report = (
            f"{count} clients held {held} descriptors; {memory / MIB:.0f} MiB before, "
            f"{server.resident_bytes('VmHWM') / MIB:.0f} at the peak, {after / MIB:.0f} after"
        )
        assert after < memory + kept_bytes, f"memory did not return: {report}"
        serve_bystander(site)
        return report
