"""`eddyline serve` beside nginx."""

import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from harness.closed_loop import Load, get, races_on
from harness.field import URING, Field, h2load, program, started
from harness.race import Rows, race
from servers import Server, free_port, serving

SIZES = {"100": 100, "4k": 4 << 10, "24k": 24 << 10, "256k": 256 << 10, "1m": 1 << 20, "16m": 16 << 20}
MANY = [f"many/{number}" for number in range(20_000)]
NGINX_CONF = """user {user}; daemon off; master_process off; pid {work}/nginx.pid; error_log stderr crit;
events {{ worker_connections 4096; }}
http {{
  access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000000; open_file_cache max=1000; http2 on;
  ssl_certificate cert.pem; ssl_certificate_key key.pem; proxy_http_version 1.1; proxy_set_header Connection "";
  upstream back {{ server 127.0.0.1:{back}; keepalive 128; keepalive_requests 1000000000; }}
  server {{ listen 127.0.0.1:{port} backlog=4096 {ssl}; root {work}/www; location /proxy/ {{ proxy_pass http://back/; }} }}
}}"""


class Case(NamedTuple):
    paths: list[str]
    requests: int
    flags: str = "--h1 -c 16"
    status: str = "2xx"


LOADS = {
    "100 B": Load([get("/100")]),
    "4 KiB": Load([get("/4k")]),
    "24 KiB": Load([get("/24k")]),
    "256 KiB": Load([get("/256k")], connections=32),
    "1 MiB": Load([get("/1m")], connections=16),
    "16 MiB": Load([get("/16m")], connections=4),
    "4 KiB, relayed": Load([get("/proxy/4k")], connections=64),
    "1 MiB, relayed": Load([get("/proxy/1m")], connections=16),
}
PLAIN_CASES = {
    "4 KiB, 20,000 files in turn": Case(MANY, len(MANY), "--h1 -c 1 -m 16"),
    "A missing file": Case(["missing"], 15_000, status="4xx"),
    "4 KiB, HTTP/2": Case(["4k"], 15_000, "-c 8 -m 8"),
    "1 MiB, HTTP/2": Case(["1m"], 320, "-c 8 -m 8"),
}
TLS_CASES = {"4 KiB, TLS": Case(["4k"], 20_000), "1 MiB, TLS": Case(["1m"], 480)}


def files() -> Rows:
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        make_site()
        with started({URING: program("serve www --listen {port}")[URING]}, cpus="1") as back_end:
            for scheme, cases in {"http": PLAIN_CASES, "https": TLS_CASES}.items():
                port, back = free_port(), back_end[URING].port
                with started(ours(scheme, back)) as servers, serving(nginx(scheme, port, back), port) as peer:
                    servers["nginx"] = peer
                    yield from races_on(servers, LOADS if scheme == "http" else {})
                    for name, case in cases.items():
                        yield from race(name, servers, lambda server: measure(case, scheme, server))


def make_site() -> None:
    Path("www/many").mkdir(parents=True)
    for name, size in (SIZES | dict.fromkeys(MANY, 4096)).items():
        Path("www", name).write_bytes(os.urandom(size))
    make_certificate()
    os.sync()
    time.sleep(2)  # Files this new are read again in each turn of the loop.


def make_certificate() -> None:
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run([*request.split(), "-keyout", "key.pem", "-out", "cert.pem"], check=True, capture_output=True)


def ours(scheme: str, back: int) -> Field:
    tls = "--tls-cert cert.pem --tls-key key.pem" if scheme == "https" else ""
    return program(f"serve www --listen {{port}} --proxy /proxy=http://127.0.0.1:{back}/ {tls}")


def nginx(scheme: str, port: int, back: int) -> list[str]:
    work, ssl = Path.cwd(), "ssl" if scheme == "https" else ""
    Path("nginx.conf").write_text(NGINX_CONF.format(user=work.owner(), work=work, port=port, back=back, ssl=ssl))
    return ["taskset", "-c", "0", "nginx", "-e", "stderr", "-c", str(work / "nginx.conf")]


def measure(case: Case, scheme: str, server: Server) -> float:
    Path("urls").write_text("".join(f"{scheme}://127.0.0.1:{server.port}/{path}\n" for path in case.paths))
    return h2load(server, case.requests, [*case.flags.split(), "-i", "urls"], case.status)
