"""`eddyline serve` over HTTP/3."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from harness.field import LOAD_CPU, configured, pinned, started, with_site_file
from harness.race import Rows, is_wanted, race, scaled
from harness.setup import HOME, TOOLS
from harness.web import make_site
from servers import Server

SITE = """listen_tls = "127.0.0.1:{port}"
[[site]]
tls = { cert = "cert.pem", key = "key.pem" }
route = [{ path = "/", respond = "Hello, World!" }, { path = "/files", files = "www/files" }]
"""
CADDYFILE = """{
    admin off
    auto_https off
    ocsp_stapling off
    persist_config off
    default_bind 127.0.0.1
}
https://localhost:{port} {
    tls cert.pem key.pem
    respond / "Hello, World!"
    root * www
    file_server
}
"""
CADDY = f"XDG_DATA_HOME=. XDG_CONFIG_HOME=. {HOME}/caddy/bin/caddy run --adapter caddyfile --config"
SECONDS_TO_SETTLE = 2


class Case(NamedTuple):
    path: str
    body_bytes: int
    connections: int
    streams: int
    requests: int  # On each stream.


CASES = {"32 streams": Case("/", 13, 8, 32, 50), "A 1 MiB file": Case("/files/1m", 1 << 20, 4, 2, 12)}
IDLE = "Memory for each idle connection"


def http3() -> Rows:
    """`eddyline serve` beside the h3 crate on quinn and tokio, and beside Caddy, with the same client and cipher. The h3
    server reads the file with one call for each request."""
    make_site({"files/1m": os.urandom(1 << 20)})
    field = with_site_file(SITE) | {"h3": f"{TOOLS}/h3-peer {{port}}", "Caddy": configured(CADDY, CADDYFILE)}
    with started(field) as servers:
        for name, case in CASES.items():
            yield from race(name, servers, lambda server: cpu_ns(case._replace(requests=scaled(case.requests)), server))
    if is_wanted(IDLE):
        with started(field) as servers:
            yield from race(IDLE, servers, idle_bytes, unit="B", rounds=1)


@contextlib.contextmanager
def connected(case: Case, server: Server) -> Iterator[Callable[[], None]]:
    """Connects, and gives the function that makes the requests. The connections stay open until the block ends."""
    words = pinned(LOAD_CPU, TOOLS / "h3-load", server.port, *case)
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:

        def expect(news: str) -> None:
            if load.stdout.readline().strip() != news:
                raise SystemExit("the load failed")

        def run() -> None:
            print(file=load.stdin, flush=True)
            expect("finished")

        expect("connected")
        yield run


def cpu_ns(case: Case, server: Server) -> float:
    with connected(case, server) as run:
        before = server.cpu_ns()
        run()
        return (server.cpu_ns() - before) / (case.connections * case.streams * case.requests)


def idle_bytes(server: Server) -> float:
    """The second of two crowds is measured, so that buffers which all connections share have been touched before."""
    with contextlib.ExitStack() as stack:
        crowd, sizes = Case("/", 13, scaled(1000), 1, 1), []
        for _ in range(2):
            stack.enter_context(connected(crowd, server))()
            time.sleep(SECONDS_TO_SETTLE)
            sizes.append(server.resident_bytes("RssAnon"))
        return (sizes[1] - sizes[0]) / crowd.connections
