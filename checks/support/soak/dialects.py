"""What a client says to each kind of server, and what it must hear back."""

import functools
import os
import random
from collections.abc import Callable
from typing import NamedTuple

SMALL, MEDIUM, LARGE = SIZES = (100, 8_000, 200_000)


class Exchange(NamedTuple):
    request: bytes
    # The reply starts and ends so. Only header fields may stand between.
    start: bytes
    end: bytes

    def is_answered_by(self, reply: bytes | bytearray) -> bool:
        """Whether all of the reply has come. Raises if it is a wrong one."""
        if reply[: len(self.start)] != self.start[: len(reply)] or len(reply) > len(self.end) + 1000:
            raise AssertionError(f"{self.request[:40]!r} was answered with {bytes(reply[:200])!r}")
        return reply.endswith(self.end)


# Makes an exchange whose reply carries this many bytes.
Dialect = Callable[[int], Exchange]


def echo(size: int) -> Exchange:
    payload = os.urandom(size)
    return Exchange(payload, payload[:8], payload)


def http_echo(size: int) -> Exchange:
    payload = os.urandom(size)
    head = b"POST /echo HTTP/1.1\r\nHost: soak\r\nContent-Length: %d\r\n\r\n" % size
    return Exchange(head + payload, b"HTTP/1.1 200", b"\r\n\r\n" + payload)


@functools.cache
def file_content(size: int) -> bytes:
    return random.Random(size).randbytes(size)


def http_file(size: int) -> Exchange:
    return Exchange(b"GET /%d HTTP/1.1\r\nHost: soak\r\n\r\n" % size, b"HTTP/1.1 200", b"\r\n\r\n" + file_content(size))


def bulk(word: bytes) -> bytes:
    return b"$%d\r\n%s\r\n" % (len(word), word)


def command(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(map(bulk, words))


def cache(size: int) -> Exchange:
    """Stores a value and takes it back. A client that is cut off between the two leaves a key that soon expires."""
    key, value = os.urandom(12), os.urandom(size)
    return Exchange(command(b"SET", key, value, b"EX", b"60") + command(b"GETDEL", key), b"+OK\r\n$", bulk(value))
