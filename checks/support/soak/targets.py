"""The programs under test, each on one driver, on loopback."""

import contextlib
import os
import random
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import dialects
import servers
from dialects import Dialect

MIB = 1 << 20
# Only a check that has already failed waits this long.
PATIENCE_SECONDS = 30

Program = Literal["echo-small", "hello", "serve", "kv"]
# "blocked" leaves the choice to the server, and denies it io_uring as a container does.
Driver = Literal["uring", "epoll", "blocked"]
DIALECTS: dict[Program, Dialect] = {
    "echo-small": dialects.echo,
    "hello": dialects.http_echo,
    "serve": dialects.http_file,
    "kv": dialects.cache,
}


class Target(NamedTuple):
    program: Program
    driver: Driver


@dataclass
class Server(servers.Server):
    dialect: Dialect

    @property
    def address(self) -> tuple[str, int]:
        return "127.0.0.1", self.port

    def new_socket(self) -> socket.socket:
        """Clients leave from many loopback addresses, since one has too few ports for them all."""
        client = socket.socket()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bind_address_no_port = 24
        client.setsockopt(socket.IPPROTO_IP, bind_address_no_port, 1)
        client.bind((f"127.0.0.{random.randint(2, 33)}", 0))
        return client

    def connect(self) -> socket.socket:
        client = self.new_socket()
        client.settimeout(PATIENCE_SECONDS)
        client.connect(self.address)
        return client

    def exchange(self, client: socket.socket, size: int = dialects.SMALL) -> None:
        exchange, reply = self.dialect(size), bytearray()
        client.sendall(exchange.request)
        while not exchange.is_answered_by(reply):
            received = client.recv(MIB)
            assert received, "the server closed the connection"
            reply += received

    def descriptors(self) -> int:
        assert self.process.poll() is None, f"the server ended with status {self.process.returncode}"
        return len(os.listdir(f"/proc/{self.pid}/fd"))


def comes_true(condition: Callable[[], bool], seconds: float = PATIENCE_SECONDS) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A port that is bound but not listening: a server can take it, and no other program is given it."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


@contextlib.contextmanager
def serving(
    target: Target,
    flags: Sequence[str] = (),
    caps: Sequence[str] = (),
    command: Callable[[int], list[str]] | None = None,
) -> Iterator[Server]:
    """Runs a server on two loops, with `caps` as flags of `prlimit`. It fails if the server logs a panic.

    `command` makes a command line for a port, in place of the program's usual one.
    """
    launcher = ["prlimit", *caps] if caps else []
    if target.driver == "blocked":
        launcher += [sys.executable, str(Path(__file__).with_name("without_io_uring.py"))]
    launcher += ["env", "EDDYLINE_LOOPS=2", f"EDDYLINE_DRIVER={target.driver.replace('blocked', '')}"]

    with reserved_port() as port, tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as log:
        uses_tls = "--tls-cert-file" in flags
        program = command(port) if command else command_line(target.program, port, Path(folder), uses_tls)
        words = [*launcher, *program, *flags]
        try:
            with servers.serving(words, port, log.fileno()) as started:
                has_ring = "[io_uring]" in Path(f"/proc/{started.pid}/maps").read_text()
                assert has_ring == (target.driver == "uring"), "the server runs on the wrong driver"
                yield Server(port, started.process, DIALECTS[target.program])
            assert "panicked" not in Path(log.name).read_text(), "the server panicked"
        except BaseException as error:
            error.add_note(f"The server's log ends: {Path(log.name).read_text()[-1000:]}")
            raise


def command_line(program: Program, port: int, folder: Path, uses_tls: bool) -> list[str]:
    match program:
        case "kv":
            ports = ["--port", "0", "--tls-port", str(port)] if uses_tls else ["--port", str(port)]
            return [os.environ["EDDYLINE"], "kv", "--save", "", "--bind", "127.0.0.1", *ports]
        case "serve":
            for size in dialects.SIZES:
                (folder / str(size)).write_bytes(dialects.file_content(size))
            return [os.environ["EDDYLINE"], "serve", str(folder), "--listen", f"127.0.0.1:{port}"]
        case example:
            return [f"{os.environ['EXAMPLES']}/{example}", f"127.0.0.1:{port}"]
