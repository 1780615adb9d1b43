"""The examples `proxy` and `chat`."""

from harness.field import example, load, netty, started
from harness.loads import ROUND_MS, WARM_UP_MS
from harness.race import Rows, race, shortened
from harness.setup import TOOLS
from harness.web import haproxy
from servers import Server, free_port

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


def cpu_ns(server: Server, *job: object, milliseconds: int = ROUND_MS) -> float:
    return float(load(TOOLS / "toolbox-load", server.pid, server.port, shortened(milliseconds) / 1000, *job).split()[0])


def proxy() -> Rows:
    """A round trip through the example `proxy`, beside HAProxy in TCP mode and tokio's `copy_bidirectional`, with their
    default buffers."""
    upstream = free_port()
    peers = {
        "tokio": f"{TOOLS}/toolbox-peer proxy 127.0.0.1:{{port}} 127.0.0.1:{upstream} 8192",
        "HAProxy": haproxy(f"127.0.0.1:{upstream}", is_http=False),
    }
    with started(example("proxy", f"127.0.0.1:{upstream}") | peers) as servers:
        for case, shape in RELAYS.items():
            yield from race(case, servers, lambda server: cpu_ns(server, "proxy", upstream, *shape))


def chat() -> Rows:
    """A line of 64 B that reaches one of 1,000 members of the example `chat`, beside a tokio broadcast server and Netty's
    channel group. With one speaker, every server makes one send for each member. The lead grows with the speakers, whose
    lines share a send."""
    peers = {"tokio": f"{TOOLS}/toolbox-peer chat 127.0.0.1:{{port}}", "Netty": netty("NettyChat")}
    with started(example("chat") | peers) as servers:
        cpu_ns(
            servers["Netty"], "chat", 1000, *CHATS["32 speakers"], milliseconds=WARM_UP_MS
        )  # Lets its compiler finish.
        for case, shape in CHATS.items():
            yield from race(case, servers, lambda server: cpu_ns(server, "chat", 1000, *shape))
