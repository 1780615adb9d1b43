"""Each stated limit from both sides and at ten times its size, whole and a byte at a time, under a memory cap."""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from dialects import bulk, command
from endurance import expect_descriptors, warm_up
from targets import MIB, Server, Target, serving

KIB = 1 << 10
MEMORY_CAP_BYTES = 512 * MIB
# Of a longer input, only this much at each end goes a byte at a time.
SINGLE_BYTES = 40 * KIB
# The cache's own defaults are above the cap, so it is given these.
STRING_BYTES, COMMAND_BYTES, REPLIES_BYTES = 8 * MIB, 16 * MIB, 32 * MIB
CACHE_FLAGS = [
    *("--proto-max-bulk-len", str(STRING_BYTES)),
    *("--client-query-buffer-limit", str(COMMAND_BYTES)),
    *("--client-output-buffer-limit", f"normal {REPLIES_BYTES} 0 0"),
]


class Case(NamedTuple):
    name: str
    request: bytes
    # What the first few hundred bytes of the answer contain.
    answer: bytes


def around(limit: int) -> Iterator[tuple[int, bool]]:
    """Sizes to try, and whether each is allowed."""
    yield from [(limit, True), (limit + 1, False), (10 * limit, False)]


def padded(start: bytes, end: bytes, size: int) -> bytes:
    return start + b"x" * (size - len(start) - len(end)) + end


def http_cases() -> Iterator[Case]:
    get, post = b"GET /plaintext HTTP/1.1\r\nHost: soak\r\n", b"POST / HTTP/1.1\r\nHost: soak\r\n"
    chunked = post + b"Transfer-Encoding: chunked\r\n\r\n"

    def case(name: str, request: bytes, status: int) -> Case:
        return Case(name, request, b"HTTP/1.1 %d" % status)

    for size, fits in around(64 * KIB):
        yield case(f"a head of {size}", padded(get + b"Long: ", b"\r\n\r\n", size), 200 if fits else 431)
    yield case("a long target", padded(b"GET /", b" HTTP/1.1\r\n\r\n", 640 * KIB), 414)
    for count, fits in around(128):
        yield case(f"{count} fields", get + b"A: b\r\n" * (count - 1) + b"\r\n", 200 if fits else 431)
        yield case(f"{count} trailers", chunked + b"0\r\n" + b"A: b\r\n" * count + b"\r\n", 200 if fits else 431)
    for size, fits in around(16 * MIB):
        status = 200 if fits else 413
        yield case(f"a body of {size}", post + b"Content-Length: %d\r\n\r\n" % size + bytes(size), status)
        chunks = (b"%x\r\n%s\r\n" % (min(MIB, left), bytes(min(MIB, left))) for left in range(size, 0, -MIB))
        yield case(f"chunks of {size}", b"".join([chunked, *chunks, b"0\r\n\r\n"]), status)
    for size, fits in [(15 * KIB, True), (17 * KIB, False), (160 * KIB, False)]:
        extended = chunked + padded(b"1;", b"\r\n", size) + b"x\r\n0\r\n\r\n"
        yield case(f"a chunk extension of {size}", extended, 200 if fits else 413)
        yield case(f"trailers of {size}", chunked + padded(b"0\r\nA: ", b"\r\n\r\n", size), 200 if fits else 431)

    upgrade = (
        b"GET /ws HTTP/1.1\r\nHost: soak\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    for size, fits in around(64 * MIB):
        frame = struct.pack("!BBQI", 0x82, 0xFF, size, 0) + bytes(min(size, 65 * MIB))
        echoed, too_big = struct.pack("!BBQ", 0x82, 0x7F, size), struct.pack("!H", 1009)
        yield Case(f"a WebSocket message of {size}", upgrade + frame, echoed if fits else too_big)


def cache_cases() -> Iterator[Case]:
    for size, fits in around(STRING_BYTES):
        answer = b"+OK" if fits else b"invalid bulk length"
        yield Case(f"a string of {size}", command(b"SET", b"key", bytes(size)), answer)
    for count, fits in [(15, True), (17, False), (160, False)]:
        answer = b":0" if fits else b"exceeds the limit"
        yield Case(f"a command of {count} MiB", command(b"EXISTS", *[bytes(MIB)] * count), answer)
        if not fits:
            waiting = command(b"BLPOP", b"nothing", b"0") + command(b"EXISTS", bytes(MIB)) * count
            yield Case(f"{count} MiB behind a blocked command", waiting, b"-ERR")
    for size, fits in [(64 * KIB, True), (65 * KIB, False), (640 * KIB, False)]:
        answer = b":0" if fits else b"too big inline request"
        yield Case(f"an inline command of {size}", padded(b"EXISTS ", b"\r\n", size), answer)
    yield Case("a million empty words", b"*1000001\r\n" + bulk(b"EXISTS") + bulk(b"") * 1_000_000, b":0")


def send(client: socket.socket, request: bytes, byte_by_byte: bool) -> None:
    view = memoryview(request)
    first = min(SINGLE_BYTES, len(view)) if byte_by_byte else 0
    last = max(first, len(view) - first)
    # A server that has refused the request need not take the rest of it.
    with contextlib.suppress(OSError):
        for at in range(first):
            client.sendall(view[at : at + 1])
        client.sendall(view[first:last])
        for at in range(last, len(view)):
            client.sendall(view[at : at + 1])


def check(server: Server, case: Case, byte_by_byte: bool) -> None:
    with server.connect() as client:
        sender = threading.Thread(target=send, args=(client, case.request, byte_by_byte))
        sender.start()
        answer = b""
        with contextlib.suppress(OSError):
            while case.answer not in answer and len(answer) < 500 and (received := client.recv(500)):
                answer += received
        sender.join()
    assert case.answer in answer, f"{case.name}, {byte_by_byte=}: expected {case.answer!r}, got {answer[:200]!r}"


def declare_without_sending(server: Server, head: bytes) -> None:
    """Together these lengths are far above the cap, so they must not be allocated before their bytes come."""
    with contextlib.ExitStack() as stack:
        for _ in range(500):
            stack.enter_context(server.connect()).sendall(head)
        time.sleep(1)
        warm_up(server)


def leave_replies_unread(server: Server, descriptors: int) -> None:
    """A pipeline's commands wait for their replies to be read. A transaction cannot wait, so it meets the limit."""
    count = 30 * REPLIES_BYTES // MIB
    reads = command(b"GET", b"key") * count
    with server.connect() as client:
        client.sendall(command(b"SET", b"key", bytes(MIB)))
        assert client.recv(5) == b"+OK\r\n"
        client.sendall(reads)
        warm_up(server)
        with client.makefile("rb") as replies:
            reply = bulk(bytes(MIB))
            assert all(replies.read(len(reply)) == reply for _ in range(count)), "a reply was lost"
        client.sendall(command(b"MULTI") + reads + command(b"EXEC"))
        expect_descriptors(server, descriptors)


def limits(target: Target) -> str:
    is_cache, count = target.program == "kv", 0
    with serving(target, CACHE_FLAGS if is_cache else [], [f"--data={MEMORY_CAP_BYTES}"]) as server:
        descriptors = warm_up(server)
        for count, case in enumerate(cache_cases() if is_cache else http_cases(), start=1):
            with server.connect() as bystander:
                server.exchange(bystander)
                check(server, case, byte_by_byte=False)
                check(server, case, byte_by_byte=True)
                server.exchange(bystander)
        if is_cache:
            declare_without_sending(server, b"*1000000\r\n$%d\r\nx" % STRING_BYTES)
            leave_replies_unread(server, descriptors)
        else:
            declare_without_sending(server, b"POST / HTTP/1.1\r\nHost: soak\r\nContent-Length: %d\r\n\r\nx" % (16 * MIB))
        expect_descriptors(server, descriptors)
        return f"{count} inputs, each sent both ways; {server.resident_bytes('VmHWM') / MIB:.0f} MiB at the peak"
