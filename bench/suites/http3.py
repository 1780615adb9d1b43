"""`eddyline serve` over HTTP/3, beside the h3 crate and Caddy."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from harness.field import LOAD_CPU, Field, program, started
from harness.race import Rows, is_wanted, race
from harness.setup import HOME, TOOLS
from servers import Server

SITE = """listen_tls = "127.0.0.1:PORT"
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
https://localhost:PORT {
    tls cert.pem key.pem
    respond / "Hello, World!"
    root * www
    file_server
}
"""
SECONDS_TO_SETTLE = 2


class Case(NamedTuple):
    path: str
    body_bytes: int
    connections: int
    streams: int
    requests: int  # On each stream.


CASES = {"32 streams": Case("/", 13, 8, 32, 50), "A 1 MiB file": Case("/files/1m", 1 << 20, 4, 2, 12)}
IDLE, IDLE_CASE = "Memory for each idle connection", Case("/", 13, 1000, 1, 1)


def http3() -> Rows:
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        make_site()
        with started(field()) as servers:
            for name, case in CASES.items():
                yield from race(name, servers, lambda server: cpu_ns(case, server))
        if is_wanted(IDLE):
            with started(field()) as servers:
                yield from race(IDLE, servers, idle_bytes, unit="B", rounds=1)


def make_site() -> None:
    Path("www/files").mkdir(parents=True)
    Path("www/files/1m").write_bytes(os.urandom(1 << 20))
    Path("site.toml").write_text(SITE)
    Path("Caddyfile").write_text(CADDYFILE)
    # Each server gets a copy of its configuration with its own port.
    Path("start").write_text('sed "s/PORT/$1/" "$2" > "$1-$2"; shift 2; exec env "$@"\n')
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem"
    extensions = "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    subprocess.run(f"{request} {extensions} -out cert.pem".split(), check=True, capture_output=True)
    time.sleep(2)  # Files this new are not cached.


def field() -> Field:
    ours = {name: f"sh start {{port}} site.toml {line}" for name, line in program("serve --config {port}-site.toml").items()}
    caddy = f"XDG_DATA_HOME=. XDG_CONFIG_HOME=. {HOME}/caddy/bin/caddy run --adapter caddyfile --config {{port}}-Caddyfile"
    return ours | {"h3": f"{TOOLS}/h3-peer {{port}}", "Caddy": f"sh start {{port}} Caddyfile {caddy}"}


@contextlib.contextmanager
def connected(case: Case, server: Server) -> Iterator[Callable[[], None]]:
    """Connects, and gives the function that makes the requests. The connections stay open until the block ends."""
    words = [*LOAD_CPU, *map(str, [TOOLS / "h3-load", server.port, *case])]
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
        sizes = []
        for _ in range(2):
            stack.enter_context(connected(IDLE_CASE, server))()
            time.sleep(SECONDS_TO_SETTLE)
            sizes.append(server.resident_bytes("RssAnon"))
        return (sizes[1] - sizes[0]) / IDLE_CASE.connections
