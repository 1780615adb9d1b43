"""`eddyline serve` as a reverse proxy: what a request costs beside other proxies, and shedding."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness.closed_loop import Load, get, races_on
from harness.field import URING, Field, h2load, program, rust, started
from harness.race import Rows, is_wanted, race
from servers import Server, free_port, serving

from .files import make_certificate
from .http import surge_on

CONFIGS = {
    "nginx": """user {user}; daemon off; master_process off; pid {work}/nginx.pid; error_log stderr crit;
events {{ worker_connections 15000; }}
http {{
  access_log off; keepalive_requests 1000000000; http2 on; ssl_certificate cert.pem; ssl_certificate_key key.pem;
  proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header X-Forwarded-For $remote_addr;
  upstream back {{ server 127.0.0.1:{back}; keepalive 1024; keepalive_requests 1000000000; }}
  server {{ listen 127.0.0.1:{port} backlog=4096 {tls}; location / {{ proxy_pass http://back; }} }}
}}""",
    "h2o": """user: {user}
num-threads: 1
max-connections: 15000
listen: {{host: 127.0.0.1, port: {port} {tls}}}
hosts: {{default: {{paths: {{/: {{proxy.reverse.url: "http://127.0.0.1:{back}/"}}}}}}}}
""",
    "HAProxy": """global
  nbthread 1
  maxconn 4096
defaults
  mode http
  timeout connect 5s
  timeout client 60s
  timeout server 60s
  option forwardfor
  http-reuse always
listen front
  bind 127.0.0.1:{port} {tls}
  server back 127.0.0.1:{back}
""",
}
TLS = {
    "nginx": "ssl",
    "h2o": ", ssl: {certificate-file: cert.pem, key-file: key.pem, ocsp-update-interval: 0}",
    "HAProxy": "ssl crt both.pem alpn h2,http/1.1",
}
COMMANDS = {"nginx": "nginx -e stderr -c", "h2o": "h2o -c", "HAProxy": "haproxy -db -f"}
TLS_CASES = {"HTTP/2 over TLS, 8 connections of 32 streams": "-c 8 -m 32", "HTTP/2 over TLS, 64 of 4": "-c 64 -m 4"}


def relay() -> Rows:
    with workplace(), started({"back end": rust("hyper")}, cpus="1") as back_ends:
        back = back_ends["back end"].port
        with proxies(back, has_tls=False) as servers:
            yield from races_on(servers, {"HTTP/1.1": Load([get("/plaintext")])})
        with proxies(back, has_tls=True) as servers:
            for case, flags in TLS_CASES.items():
                yield from race(case, servers, partial(over_tls, flags))


def over_tls(flags: str, server: Server) -> float:
    return h2load(server, 20_000, [*flags.split(), f"https://127.0.0.1:{server.port}/plaintext"])


def shed() -> Rows:
    """The back end has a CPU to itself and no limit of its own. The proxy shares the other with the load."""
    with workplace():
        for milliseconds in (2, 20):
            for name, start in {"eddyline, with `shed`": shedding, "nginx": partial(peer, "nginx", cpu="1")}.items():
                if is_wanted(f"{name} {milliseconds} ms"):
                    with started({"back end": rust("axum")}) as back_ends, start(back_ends["back end"].port) as proxy:
                        yield {"Proxy": name, "A request costs": f"{milliseconds} ms"} | surge_on(proxy, milliseconds)


@contextlib.contextmanager
def workplace() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        make_certificate()
        Path("both.pem").write_text(Path("cert.pem").read_text() + Path("key.pem").read_text())
        yield


@contextlib.contextmanager
def proxies(back: int, has_tls: bool) -> Iterator[dict[str, Server]]:
    tls = "--tls-cert cert.pem --tls-key key.pem" if has_tls else ""
    ours: Field = program(f"serve --listen {{port}} --proxy /=http://127.0.0.1:{back} {tls}")
    with started(ours) as servers, contextlib.ExitStack() as stack:
        yield servers | {name: stack.enter_context(peer(name, back, has_tls)) for name in CONFIGS}


def peer(name: str, back: int, has_tls: bool = False, cpu: str = "0") -> contextlib.AbstractContextManager[Server]:
    work, port, tls = Path.cwd(), free_port(), TLS[name] if has_tls else ""
    config = work / f"{name}.conf"
    config.write_text(CONFIGS[name].format(user=work.owner(), work=work, port=port, back=back, tls=tls))
    return serving(["taskset", "-c", cpu, *COMMANDS[name].split(), str(config)], port, stderr=subprocess.DEVNULL)


def shedding(back: int) -> contextlib.AbstractContextManager[Server]:
    port = free_port()
    Path("site.toml").write_text(f'listen = {port}\n[site.route]\nproxy = "http://127.0.0.1:{back}"\nshed = true\n')
    return serving(
        ["taskset", "-c", "1", "env", *program("serve --config site.toml")[URING].split()], port, subprocess.DEVNULL
    )
