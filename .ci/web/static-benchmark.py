#!/usr/bin/env python3
"""Server CPU time per request of `eddyline serve` beside nginx. It needs nginx, h2load and openssl on the PATH.

Usage: static-benchmark.py PATH_TO_EDDYLINE [CASE...]
"""

import contextlib
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROUNDS, ROUND_MS = 3, 200
SIZES = {"100": 100, "4k": 4 << 10, "24k": 24 << 10, "256k": 256 << 10, "1m": 1 << 20, "16m": 16 << 20}
MANY = 20_000
NGINX_CONF = """user {user}; daemon off; master_process off; pid {work}/nginx.pid; error_log stderr crit;
events {{ worker_connections 4096; }}
http {{
  access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000000; open_file_cache max=1000; http2 on;
  ssl_certificate cert.pem; ssl_certificate_key key.pem; proxy_http_version 1.1; proxy_set_header Connection "";
  upstream back {{ server 127.0.0.1:{back}; keepalive 128; keepalive_requests 1000000000; }}
  server {{ listen 127.0.0.1:{port} {ssl}; root {work}/www; location /proxy/ {{ proxy_pass http://back/; }} }}
}}"""


class Case(NamedTuple):
    paths: list[str]
    flags: tuple[str, ...] = ("--h1", "-c", "16")
    scheme: str = "http"


class Server(NamedTuple):
    port: int
    pid: int


HTTP2 = ("-c", "8", "-m", "8")
BROWSER = ("-H", "accept-encoding: gzip, deflate, br, zstd", "-H", "cookie: " + "c" * 400, "-H", "accept-language: en")
CASES = {name: Case([name]) for name in SIZES} | {
    "4k-browser": Case(["4k"], ("--h1", "-c", "16", *BROWSER)),
    "4k-alone": Case(["4k"], ("--h1", "-c", "1")),
    "4k-many": Case([f"many/{number}" for number in range(MANY)], ("--h1", "-c", "1", "-m", "16")),
    "missing": Case(["missing"]),
    "4k-http2": Case(["4k"], HTTP2),
    "1m-http2": Case(["1m"], HTTP2),
    "4k-tls": Case(["4k"], scheme="https"),
    "1m-tls": Case(["1m"], scheme="https"),
    "100-proxy": Case(["proxy/100"]),
    "24k-proxy": Case(["proxy/24k"]),
    "1m-proxy": Case(["proxy/1m"]),
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(words: list[str], port: int, cpu: int = 0) -> Iterator[Server]:
    process = subprocess.Popen(["taskset", "-c", str(cpu), *words], stdout=subprocess.DEVNULL)
    try:
        while process.poll() is None:
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.02)
        yield Server(port, process.pid)
    finally:
        process.kill()
        process.wait()


def start(name: str, scheme: str, eddyline: str, back: int) -> contextlib.AbstractContextManager[Server]:
    port, is_secure = free_port(), scheme == "https"
    if name == "nginx":
        work, ssl = Path.cwd(), "ssl" * is_secure
        Path("nginx.conf").write_text(NGINX_CONF.format(user=work.owner(), work=work, port=port, back=back, ssl=ssl))
        return serving(["nginx", "-e", "stderr", "-c", str(work / "nginx.conf")], port)
    flags = f"serve www --listen {port} --proxy /proxy=http://127.0.0.1:{back}/".split()
    flags += "--tls-cert cert.pem --tls-key key.pem".split() * is_secure
    return serving(["env", f"EDDYLINE_DRIVER={name}", eddyline, *flags], port)


def cpu_ns(pid: int) -> int:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def measure(case: Case, server: Server) -> float:
    """Microseconds of the server's CPU time per request."""
    Path("urls").write_text("".join(f"{case.scheme}://127.0.0.1:{server.port}/{path}\n" for path in case.paths))
    before = cpu_ns(server.pid)
    words = ["taskset", "-c", "1", "h2load", *case.flags, "-D", f"{ROUND_MS}ms", "-i", "urls"]
    report = subprocess.check_output(words, text=True, timeout=5)
    kind = "4xx" if case.paths == ["missing"] else "2xx"
    return (cpu_ns(server.pid) - before) / 1000 / int(re.findall(rf"(\d+) {kind}", report)[0])


def make_site() -> None:
    Path("www/many").mkdir(parents=True)
    for name, size in (SIZES | {f"many/{number}": 4096 for number in range(MANY)}).items():
        Path("www", name).write_bytes(os.urandom(size))
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run([*request.split(), "-keyout", "key.pem", "-out", "cert.pem"], check=True, capture_output=True)
    os.sync()
    time.sleep(2)  # Files this new are not cached.


def main() -> None:
    eddyline, names, back = os.path.abspath(sys.argv[1]), ("nginx", "uring", "epoll"), free_port()
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work), contextlib.ExitStack() as stack:
        make_site()
        stack.enter_context(serving([eddyline, "serve", "www", "--listen", str(back)], back, cpu=1))
        servers = {
            scheme: [stack.enter_context(start(name, scheme, eddyline, back)) for name in names]
            for scheme in ("http", "https")
        }
        print("| Case | nginx, µs | io_uring, µs | Lead | epoll, µs | Lead |\n|---|---|---|---|---|---|")
        for name in sys.argv[2:] or CASES:
            rounds = [[measure(CASES[name], server) for server in servers[CASES[name].scheme]] for _ in range(ROUNDS)]
            nginx, *ours = map(statistics.median, zip(*rounds))
            print(f"| {name} | {nginx:.1f} |", *(f"{cost:.1f} | {nginx / cost:.2f} |" for cost in ours), flush=True)


if __name__ == "__main__":
    main()
