"""Races under the `load` tool, which sends the same requests again as soon as they are answered."""

import contextlib
import json
import socket
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from servers import Server

from .field import Field, load, started
from .race import Result, is_wanted, race
from .setup import TOOLS

ROUND_SECONDS, WARM_UP_SECONDS = 0.3, 6
COMPILE_AS_THEY_RUN = {"Netty", "Node"}
FAILURES = ("HTTP/1.1 3", "HTTP/1.1 4", "HTTP/1.1 5", "-", "$-1")


@dataclass
class Load:
    requests: Sequence[bytes]  # All of one length.
    depth: int = 1
    connections: int = 256
    handshake: bytes = b""


def get(path: str, fields: str = "") -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\nUser-Agent: yardstick\r\n{fields}\r\n".encode()


def races(field: Field, loads: dict[str, Load], cpus: str = "0") -> Iterator[Result]:
    if any(map(is_wanted, loads)):
        with started(field, cpus) as servers:
            yield from races_on(servers, loads)


def races_on(servers: dict[str, Server], loads: dict[str, Load]) -> Iterator[Result]:
    cold = COMPILE_AS_THEY_RUN & servers.keys()
    for case in filter(is_wanted, loads):
        with tempfile.TemporaryDirectory() as folder:
            arguments = arguments_for(loads[case], Path(folder))
            while cold:
                cpu_ns(servers[cold.pop()], arguments, WARM_UP_SECONDS)
            yield from race(case, servers, lambda server: cpu_ns(server, arguments, ROUND_SECONDS))


def arguments_for(offered: Load, folder: Path) -> list[object]:
    (folder / "requests").write_bytes(b"".join(offered.requests))
    (folder / "hello").write_bytes(offered.handshake)
    shape = ["--count", len(offered.requests), "--depth", offered.depth, "--connections", offered.connections]
    return [folder / "requests", *shape, *(["--hello", folder / "hello"] if offered.handshake else [])]


def cpu_ns(server: Server, arguments: list[object], seconds: float) -> float:
    report = json.loads(load(TOOLS / "load", server.port, *arguments, "--pid", server.pid, "--seconds", seconds))
    if report["head"].startswith(FAILURES):
        raise SystemExit(f"the server answered {report['head']}")
    return report["cpu_ns"]


def idle_memory(case: str, field: Field, request: bytes, connections: int = 10_000) -> Iterator[Result]:
    """Resident bytes for each connection that made one request and went quiet."""

    def measure(server: Server) -> float:
        before = server.resident_bytes()
        with contextlib.ExitStack() as stack:
            for _ in range(connections):
                link = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=5))
                link.sendall(request)
                if not link.recv(65536):
                    raise SystemExit("the server closed a connection")
            return (server.resident_bytes() - before) / connections

    if is_wanted(case):
        with started(field) as servers:
            yield from race(case, servers, measure, unit="B", rounds=1)
