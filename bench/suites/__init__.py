"""The suites. Each fills one table of docs/reference/measurements.md, and its docstring is the text above that table."""

from harness.pages import Headline
from harness.runs import Suite

from . import (
    cache,
    clients,
    commands,
    crates,
    files,
    handshake,
    http,
    http3,
    latency,
    overload,
    pauses,
    persistence,
    relay,
    replication,
    sites,
    snapshots,
    sockets,
    toolbox,
    tower,
    websocket,
)

# In the order of the page and of a run.
PARTS: dict[str, dict[str, Suite]] = {
    "HTTP": {
        "http": http.http,
        "http2": http.http2,
        "http3": http3.http3,
        "tower": tower.tower,
        "bodies": http.bodies,
        "websocket": websocket.websocket,
        "clients": clients.clients,
    },
    "The web server": {
        "files": files.files,
        "https": files.https,
        "handshake": handshake.handshake,
        "relay": relay.relay,
        "sites": sites.sites,
    },
    "Latency and overload": {
        "latency": latency.latency,
        "overload": overload.overload,
        "shed": overload.shed,
        "seda": http.seda,
    },
    "The cache": {
        "cache": cache.cache,
        "cache-commands": commands.commands,
        "cache-pauses": pauses.pauses,
        "cache-memory": commands.memory,
        "cache-replication": replication.replication,
        "cache-persistence": persistence.persistence,
        "cache-snapshots": snapshots.snapshots,
    },
    "The framework": {
        "echo": sockets.echo,
        "frames": sockets.frames,
        "tls": crates.tls,
        "proxy": toolbox.proxy,
        "chat": toolbox.chat,
        "metrics": cache.metrics,
        "runtime": crates.runtime,
        "services": crates.services,
        "stage": crates.stage,
        "stage-overload": crates.stage_overload,
    },
}
SUITES = {name: suite for suites in PARTS.values() for name, suite in suites.items()}

HEADLINES = [
    Headline("HTTPS, a file of 4 KiB, one request at a time", "https", "4 KiB, HTTP/1.1", "nginx"),
    Headline("HTTP/2 over TLS, a file of 4 KiB, 32 streams", "https", "4 KiB, HTTP/2, 32 streams", "nginx"),
    Headline("HTTP/2 over TLS, a file of 1 MiB", "https", "1 MiB, HTTP/2", "nginx", is_in_readme=False),
    Headline("A TLS handshake", "handshake", "ECDSA P-256, X25519", "nginx", is_in_readme=False),
    Headline("HTTP/2, a small reply, 32 streams", "http2", "32 streams", "hyper"),
    Headline("HTTP/3, a small reply, 32 streams", "http3", "32 streams", "Caddy", is_in_readme=False),
    Headline("gRPC through tonic, one call at a time", "tower", "tonic, one at a time", "its own server"),
    Headline("gRPC through tonic, 32 streams", "tower", "tonic, 32 streams", "its own server"),
    Headline("HTTP/1.1, one request at a time", "http", "One at a time", "hyper"),
    Headline("WebSocket, one message at a time", "websocket", "60 B, one at a time", "tungstenite"),
    Headline("Reverse proxy, HTTP/1.1", "relay", "HTTP/1.1", "nginx"),
    Headline("Reverse proxy, HTTP/2 over TLS", "relay", "HTTP/2 over TLS, 64 of 4", "nginx", is_in_readme=False),
    Headline("Reverse proxy, gRPC over TLS", "relay", "gRPC over TLS, 8 of 32", "nginx", is_in_readme=False),
    Headline("A file of 4 KiB", "files", "4 KiB", "nginx"),
    Headline("A file of 1 MiB", "files", "1 MiB", "nginx", is_in_readme=False),
    Headline("Cache `GET`, one at a time", "cache", "GET, one at a time", "Redis"),
    Headline("Cache `SET`, 32 at a time", "cache", "SET, 32 at a time", "Redis"),
    Headline("HTTP/1.1, 16 pipelined", "http", "16 pipelined", "hyper", is_in_readme=False),
    Headline("Length-prefixed frames, 64 at a time", "frames", "60 B, 64 at a time", "Netty"),
    Headline("TCP echo, one small message at a time", "echo", "128 B", "tokio"),
]
