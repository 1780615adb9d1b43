"""The examples `proxy` and `chat`."""

import tempfile
from pathlib import Path

from harness.field import example, load, netty, started
from harness.race import Rows, race
from harness.setup import TOOLS
from servers import Server, free_port

HAPROXY = """global
  nbthread 1
  maxconn 4000
listen relay
  mode tcp
  bind "127.0.0.1:$PORT"
  retries 0
  timeout connect 5s
  timeout client 60s
  timeout server 60s
  server upstream 127.0.0.1:{upstream}
"""
# Connections, and bytes.
RELAYS = {"128 B": (256, 128), "64 KiB": (32, 65536), "4 MiB": (4, 4 << 20)}
# Speakers, the lines that each says at once, and their bytes.
CHATS = {
    "One speaker": (1, 1, 64),
    "One speaker, 64 lines at a time": (1, 64, 64),
    "32 speakers": (32, 1, 64),
    "All speak": (1000, 1, 64),
    "8 speakers, 4 KiB": (8, 1, 4096),
}


def cpu_ns(server: Server, *job: object, seconds: float = 0.3) -> float:
    return float(load(TOOLS / "toolbox-load", server.pid, server.port, seconds, *job).split()[0])


def proxy() -> Rows:
    upstream = free_port()
    with tempfile.NamedTemporaryFile() as config:
        Path(config.name).write_text(HAPROXY.format(upstream=upstream))
        peers = {
            "tokio": f"{TOOLS}/toolbox-peer proxy 127.0.0.1:{{port}} 127.0.0.1:{upstream} 8192",
            "HAProxy": f"PORT={{port}} haproxy -f {config.name}",
        }
        with started(example("proxy", f"127.0.0.1:{upstream}") | peers) as servers:
            for case, shape in RELAYS.items():
                yield from race(case, servers, lambda server: cpu_ns(server, "proxy", upstream, *shape))


def chat() -> Rows:
    peers = {"tokio": f"{TOOLS}/toolbox-peer chat 127.0.0.1:{{port}}", "Netty": netty("NettyChat")}
    with started(example("chat") | peers) as servers:
        cpu_ns(servers["Netty"], "chat", 1000, *CHATS["32 speakers"], seconds=6)  # Lets its compiler finish.
        for case, shape in CHATS.items():
            yield from race(case, servers, lambda server: cpu_ns(server, "chat", 1000, *shape))
