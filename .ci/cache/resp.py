"""A bare RESP client that keeps each reply's type, and a way to start a server for it."""

import contextlib
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence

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


@contextlib.contextmanager
def serving(command: Command) -> Iterator[tuple[int, int]]:
    """Starts a server that takes redis-server's flags. Yields its port and process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    server = subprocess.Popen([*command, *flags], stdout=subprocess.DEVNULL)
    try:
        while True:
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            if server.poll() is not None:
                raise SystemExit(f"{command[0]} did not start")
            time.sleep(0.02)
        yield port, server.pid
    finally:
        server.kill()
        server.wait()
