"""`eddyline serve` as a reverse proxy."""

from harness.field import LOAD_CPU, URING, program, running, rust, service
from harness.loads import H2load, Load, races
from harness.race import Rows
from harness.web import grpc_proxies, make_site, proxies

from .files import random_files
from .http import PLAIN
from .tower import health_checks
from .websocket import BINARY, messages


def relay() -> Rows:
    """`eddyline serve` as a reverse proxy, beside nginx, h2o and HAProxy. The back end shares a core with the load. It
    speaks HTTP/1.1, or HTTP/2 for gRPC. *64 of 4* is 64 connections with 4 streams each."""
    with running(rust("hyper"), LOAD_CPU) as back_end:
        plain = {
            "HTTP/1.1": Load(PLAIN),
            "1 MiB posted and echoed": H2load(["/echo"], 160, "--h1 -c 8", body=b"x" * (1 << 20)),
        }
        secure = {
            "HTTP/1.1 over TLS": Load(PLAIN, connections=64, has_tls=True),
            "HTTP/2 over TLS, 8 of 32": H2load(["/plaintext"], 15_000, "-c 8 -m 32", has_tls=True),
            "HTTP/2 over TLS, 64 of 4": H2load(["/plaintext"], 20_000, "-c 64 -m 4", has_tls=True),
        }
        yield from races(proxies(back_end.port), plain)
        yield from races(proxies(back_end.port, has_tls=True), secure)
    make_site(random_files("1m"))
    with running(program("serve www --listen {port}")[URING], LOAD_CPU) as back_end:
        yield from races(proxies(back_end.port), {"A file of 1 MiB": H2load(["/1m"], 320, "--h1 -c 16")})
    with running(service("tonic-on-tokio"), LOAD_CPU) as back_end:
        calls = {"gRPC over TLS, 8 of 32": health_checks(12_000, "-c 8 -m 32", has_tls=True)}
        yield from races(grpc_proxies(back_end.port), calls)
    with running(rust("tungstenite"), LOAD_CPU) as back_end:
        yield from races(proxies(back_end.port), {"WebSocket, 60 B, one at a time": messages(BINARY, 60)})
