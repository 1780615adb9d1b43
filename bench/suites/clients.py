"""The HTTP and WebSocket clients, as eddyline-tokio's benchmark `contenders` runs them."""

import resource
import subprocess
from functools import partial
from typing import NamedTuple

from harness.field import LOAD_CPU, SERVER_CPU, Field, on_both_drivers, pinned, running, rust
from harness.race import Rows, race, scaled
from harness.setup import BENCHES


class Case(NamedTuple):
    url: str
    callers: int
    calls: int  # By each caller.
    body_bytes: int = 0


class Protocol(NamedTuple):
    server: str
    clients: Field
    cases: dict[str, Case]


def field(ours: str, peers: dict[str, str]) -> Field:
    call = f"{BENCHES}/contenders call"
    return on_both_drivers(f"{call} {ours}") | {name: f"{call} {client}" for name, client in peers.items()}


PLAIN, ECHO, SOCKET = "http://127.0.0.1:{port}/plaintext", "http://127.0.0.1:{port}/echo", "ws://127.0.0.1:{port}/ws"
PROTOCOLS = {
    "HTTP/1.1": Protocol(
        "hyper",
        field("http1", {"hyper": "hyper-http1", "reqwest": "reqwest"}),
        {
            "1 caller": Case(PLAIN, 1, 4000),
            "64 callers": Case(PLAIN, 64, 300),
            "1 MiB each way": Case(ECHO, 4, 400, 1 << 20),
        },
    ),
    "HTTP/2": Protocol(
        "hyper-h2",
        field("http2", {"hyper": "hyper-http2"}),
        {"64 callers": Case(PLAIN, 64, 600), "1 MiB each way": Case(ECHO, 4, 400, 1 << 20)},
    ),
    "WebSocket": Protocol(
        "tungstenite",
        field("websocket", {"tungstenite": "tungstenite"}),
        {"60 B on 64 sockets": Case(SOCKET, 64, 250, 60), "1 MiB each way": Case(SOCKET, 4, 400, 1 << 20)},
    ),
}


def clients() -> Rows:
    """The *client's* CPU time for a call to a server on hyper or tungstenite. A caller is a task that makes one call at
    a time. The large cases make 1,600 calls, which spreads the one-time cost of touching io_uring's receive buffers."""
    for name, protocol in PROTOCOLS.items():
        with running(rust(protocol.server), LOAD_CPU) as server:
            for label, case in protocol.cases.items():
                yield from race(f"{name}, {label}", protocol.clients, partial(cpu_ns, case, server.port))


def cpu_ns(case: Case, port: int, client: str) -> float:
    """A run with one call each is subtracted, since it has the same cost of starting and connecting."""

    def cpu_seconds(calls: int) -> float:
        words = pinned(SERVER_CPU, *client.split(), case.url.format(port=port), case.callers, calls, case.body_bytes)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(words, check=True, timeout=60)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    calls = scaled(case.calls)
    return (cpu_seconds(calls + 1) - cpu_seconds(1)) * 1e9 / (calls * case.callers)
