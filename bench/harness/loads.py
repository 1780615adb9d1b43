"""Races under a load generator: our own `load`, or h2load for HTTP/2 and for replies that vary in length."""

import contextlib
import json
import re
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypedDict

from servers import Server

from .field import SERVER_CPU, Line, Servers, load, started
from .race import Result, is_wanted, race, scaled, shortened
from .setup import TOOLS

ROUND_MS, WARM_UP_MS = 250, 4000
COMPILE_AS_THEY_RUN = {"Bun", "Netty", "Node"}
FAILURES = ("HTTP/1.1 3", "HTTP/1.1 4", "HTTP/1.1 5", "-", "$-1")
warm_pids: set[int] = set()


class Report(TypedDict):
    rate: float
    cpu_ns: float
    p50_us: int
    p99_us: int
    p999_us: int
    reply_bytes: int
    head: str


def saved(content: bytes) -> str:
    """The name of a new file in the suite's folder."""
    with tempfile.NamedTemporaryFile(dir=".", delete=False) as file:
        file.write(content)
        return file.name


@dataclass
class Load:
    """Requests that `load` sends in turn, `depth` at a time on each connection."""

    requests: Sequence[bytes]  # All of one length.
    depth: int = 1
    connections: int = 256
    handshake: bytes = b""
    has_tls: bool = False
    reply_bytes_by_pid: dict[int, int] = field(default_factory=dict, init=False)

    @cached_property
    def arguments(self) -> list[object]:
        shape = ["--count", len(self.requests), "--depth", self.depth, "--connections", self.connections]
        hello = ["--hello", saved(self.handshake)] if self.handshake else []
        return [saved(b"".join(self.requests)), *shape, *hello, *["--tls"] * self.has_tls]

    def command(self, server: Server, milliseconds: int) -> list[object]:
        return [TOOLS / "load", server.port, *self.arguments, "--pid", server.pid, "--seconds", milliseconds / 1000]

    def run(self, server: Server, milliseconds: int = ROUND_MS, rate: float | None = None) -> Report:
        """Without a rate, each connection sends again as soon as it is answered."""
        options = {"--reply-bytes": self.reply_bytes_by_pid.get(server.pid), "--rate": rate}
        flags = [f"{name}={value}" for name, value in options.items() if value]
        report: Report = json.loads(load(*self.command(server, shortened(milliseconds)), *flags))
        if report["head"].startswith(FAILURES):
            raise SystemExit(f"the server answered {report['head']}")
        self.reply_bytes_by_pid[server.pid] = report["reply_bytes"]
        return report

    def cpu_ns(self, server: Server, milliseconds: int = ROUND_MS) -> float:
        return self.run(server, milliseconds)["cpu_ns"]


@dataclass
class H2load:
    """Requests that h2load sends. It is given a count, since it can hang when a duration ends."""

    paths: Sequence[str]
    requests: int
    flags: str
    body: bytes = b""
    headers: Sequence[str] = ()
    has_tls: bool = False
    status: str = "2xx"

    @cached_property
    def arguments(self) -> list[str]:
        body = ["-d", saved(self.body)] if self.body else []
        return [*self.flags.split(), *body, *(f"--header={header}" for header in self.headers)]

    def cpu_ns(self, server: Server) -> float:
        origin = f"{'https' if self.has_tls else 'http'}://127.0.0.1:{server.port}"
        Path("urls").write_text("".join(f"{origin}{path}\n" for path in self.paths))
        requests, before = scaled(self.requests), server.cpu_ns()
        report = load("h2load", "-n", requests, "-i", "urls", *self.arguments)
        if re.findall(rf"(\d+) {self.status}", report) != [str(requests)]:
            raise SystemExit(f"not every request got {self.status}:\n{report}")
        return (server.cpu_ns() - before) / requests


Loads = Mapping[str, Load | H2load]


def get(path: str, fields: str = "", host: str = "localhost") -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: {host}\r\nAccept: */*\r\nUser-Agent: yardstick\r\n{fields}\r\n".encode()


def post(path: str, body_bytes: int) -> bytes:
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {body_bytes}\r\n\r\n".encode() + b"x" * body_bytes
    )


def races(field: Mapping[str, Line], loads: Loads, cpus: str = SERVER_CPU) -> Iterator[Result]:
    if any(map(is_wanted, loads)):
        with started(field, cpus) as servers:
            yield from races_on(servers, loads)


def races_on(servers: Servers, loads: Loads) -> Iterator[Result]:
    for case in filter(is_wanted, loads):
        if isinstance(offered := loads[case], Load):
            warm_up(servers, offered)
        yield from race(case, servers, offered.cpu_ns)


def warm_up(servers: Servers, offered: Load) -> None:
    """Lets the servers that compile as they run do so, once."""
    for name in COMPILE_AS_THEY_RUN & servers.keys():
        if servers[name].pid not in warm_pids:
            warm_pids.add(servers[name].pid)
            offered.run(servers[name], WARM_UP_MS)


def idle_memory(case: str, field: Mapping[str, Line], request: bytes) -> Iterator[Result]:
    """Resident bytes for each of 10,000 connections that made one request and went quiet."""
    connections = scaled(10_000)

    def measure(server: Server) -> float:
        before = server.resident_bytes()
        with contextlib.ExitStack() as stack:
            for _ in range(connections):
                link = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=5))
                link.sendall(request)
                if not link.recv(65536):
                    raise SystemExit("the server closed a connection")
            return max(server.resident_bytes() - before, 1) / connections

    if is_wanted(case):
        with started(field) as servers:
            yield from race(case, servers, measure, unit="B", rounds=1)
