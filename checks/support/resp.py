"""A bare RESP client that keeps each reply's type."""

import socket
from collections.abc import Iterable, Sequence
from typing import Self

# The type marker, and the text or the nested replies.
Reply = tuple[str, "bytes | list[Reply] | None"]
Command = Sequence[str]


def encode(command: Command) -> bytes:
    words = [word.encode("latin-1") for word in command]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


class Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = self.socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.replies.close()
        self.socket.close()

    def read(self) -> Reply:
        line = self.replies.readline()
        if not line:
            raise ConnectionError("the server closed the connection")
        marker, text = chr(line[0]), line[1:-2]
        if marker not in "$=*~%>":
            return marker, text
        if text == b"-1":
            return marker, None
        if marker in "$=":
            return marker, self.replies.read(int(text) + 2)[:-2]
        return marker, [self.read() for _ in range(int(text) * (2 if marker == "%" else 1))]

    def pipeline(self, commands: Iterable[Command]) -> list[Reply]:
        encoded = [encode(command) for command in commands]
        self.socket.sendall(b"".join(encoded))
        return [self.read() for _ in encoded]

    def run(self, *command: str) -> Reply:
        """Runs a command that must succeed."""
        [reply] = self.pipeline([command])
        if reply[0] == "-":
            raise RuntimeError(f"{command[:3]}: {reply[1]!r}")
        return reply
