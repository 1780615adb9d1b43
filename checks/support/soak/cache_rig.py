"""Runs the cache under a cap on memory, lets one kind of trouble loose on it, and checks what must always hold."""

import contextlib
import socket
import struct
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dialects import command
from replicas import info
from resp import Connection
from targets import MIB, PATIENCE_SECONDS, Server, Target, comes_true, serving

# The cap counts address space that is reserved and never touched, so it is the peak below that tells most.
MEMORY_CAP_BYTES = 2048 * MIB
# Every other limit keeps its default. Clients' buffers then get 256 MiB, and the largest client 64 MiB more.
FLAGS = ("--maxmemory", "64mb")
# Clients and the tracking table have a total each, and a buffer that grows is in memory twice for a moment.
PEAK_BYTES = 896 * MIB
# The replication backlog, and what the allocator and the tables keep.
KEPT_BYTES = 48 * MIB


@dataclass
class Rig:
    server: Server
    # Its owner behaves, and must be served throughout.
    bystander: Connection
    # Closes the troublemakers' connections, and ends whatever else a trouble has started.
    cleanup: contextlib.ExitStack

    def client(self) -> socket.socket:
        """A client that has room for little output, and that vanishes with a reset when the trouble ends."""
        client = self.cleanup.enter_context(self.server.new_socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.settimeout(PATIENCE_SECONDS)
        client.connect(self.server.address)
        return client

    def crowd(self, size: int, request: bytes | Callable[[int], bytes]) -> list[socket.socket]:
        """Clients that send a request, which may depend on their number, and never read."""
        clients = [self.client() for _ in range(size)]
        for number, client in enumerate(clients):
            send(client, request(number) if callable(request) else request)
        self.settle()
        return clients

    def run(self, *words: bytes) -> object:
        """Runs a command of the bystander's, which must succeed."""
        self.bystander.socket.sendall(command(*words))
        marker, reply = self.bystander.read()
        assert marker != "-", f"the bystander's {words[0].decode()} got {reply!r}"
        return reply

    def figure(self, name: str) -> str:
        return info(self.bystander, "all")[name]

    def await_figure(self, name: str, value: str) -> None:
        assert comes_true(lambda: self.figure(name) == value), f"{name} is {self.figure(name)}, not {value}"

    def settle(self) -> None:
        """Waits until the server has done what it was sent, which shows in its using next to no CPU."""
        readings = [-(10**9)]

        def is_idle() -> bool:
            self.run(b"GET", b"bystander")
            readings.append(self.server.cpu_ns())
            return readings[-1] - readings[-2] < 10**7

        assert comes_true(is_idle), "the server stays busy"


Trouble = Callable[[Rig], None]


def send(client: socket.socket, request: bytes) -> None:
    """The server may close a client that it has no room for."""
    with contextlib.suppress(ConnectionError):
        client.sendall(request)


@contextlib.contextmanager
def rigged(target: Target, flags: Sequence[str]) -> Iterator[Rig]:
    with (
        serving(target, [*FLAGS, *flags], [f"--data={MEMORY_CAP_BYTES}"]) as server,
        Connection(server.port) as bystander,
        contextlib.ExitStack() as cleanup,
    ):
        yield Rig(server, bystander, cleanup)


def withstands(target: Target, trouble: Trouble, flags: Sequence[str] = ()) -> str:
    with tempfile.TemporaryDirectory() as folder, rigged(target, ["--dir", folder, *flags]) as rig:
        server = rig.server
        rig.run(b"SET", b"bystander", b"safe")
        before = server.resident_bytes("RssAnon")
        trouble(rig)
        with Connection(server.port) as newcomer:
            assert newcomer.run("get", "bystander")[1] == rig.run(b"GET", b"bystander") == b"safe"
        rig.cleanup.close()
        rig.await_figure("connected_clients", "1")
        rig.run(b"FLUSHALL")
        comes_true(lambda: server.resident_bytes("RssAnon") < before + KEPT_BYTES)
        peak, after = server.resident_bytes("VmHWM"), server.resident_bytes("RssAnon")
        report = f"{trouble.__name__} {peak // MIB} then {after // MIB}"
        assert peak < PEAK_BYTES and after < before + KEPT_BYTES, f"MiB at the peak and afterwards: {report}"
        return report


def withstands_each(target: Target, troubles: Sequence[tuple[Trouble, Sequence[str]]]) -> str:
    """Each trouble comes with its flags, and gets a server of its own."""
    reports = []
    for trouble, flags in troubles:
        try:
            reports.append(withstands(target, trouble, flags))
        except BaseException as error:
            error.add_note(f"The trouble was {trouble.__name__}.")
            raise
    return "MiB at the peak and afterwards: " + ", ".join(reports)
