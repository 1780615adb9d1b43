"""As many TLS connections as a process may have. All are dropped at once, and come back as fast as one client can."""

import contextlib
import resource
import shlex
import ssl
import subprocess
import tempfile
from typing import NamedTuple

from endurance import expect_descriptors
from targets import PATIENCE_SECONDS, Server, Target, serving

MAX_CONNECTIONS = 20_000
SPARE_DESCRIPTORS = 100
# With more under way, this client could not finish them within the server's deadline for a handshake.
HANDSHAKES_AT_ONCE = 1000


class Cost(NamedTuple):
    cpu_microseconds: float
    memory_bytes: float

    def __str__(self) -> str:
        return f"{self.cpu_microseconds:.0f} µs and {self.memory_bytes:.0f} B"


def connect_many(server: Server, context: ssl.SSLContext, count: int) -> list[ssl.SSLSocket]:
    clients: list[ssl.SSLSocket] = []
    while len(clients) < count:
        batch_size = min(HANDSHAKES_AT_ONCE, count - len(clients))
        batch = [context.wrap_socket(server.connect(), do_handshake_on_connect=False) for _ in range(batch_size)]
        for client in batch:
            client.setblocking(False)
            with contextlib.suppress(ssl.SSLWantReadError):
                client.do_handshake()
        for client in batch:
            client.settimeout(PATIENCE_SECONDS)
            client.do_handshake()
        for client in batch:
            server.exchange(client)
        clients += batch
    return clients


def cost_of_reconnecting(target: Target, flags: list[str], context: ssl.SSLContext, count: int) -> Cost:
    """The CPU time to drop one connection and take its successor, and the memory that the successor holds."""
    with serving(target, flags) as server:
        [first] = connect_many(server, context, 1)
        descriptors, memory = server.descriptors(), server.resident_bytes("RssAnon")
        clients = connect_many(server, context, count)
        cpu_before = server.cpu_ns()
        for client in clients:
            client.close()
        clients = connect_many(server, context, count)
        grown = server.resident_bytes("RssAnon") - memory
        cost = Cost((server.cpu_ns() - cpu_before) / 1e3 / count, grown / count)
        assert server.descriptors() >= descriptors + count, "the server has dropped connections"
        for client in clients:
            client.close()
        expect_descriptors(server, descriptors)
        server.exchange(first)
        return cost


def tls(target: Target) -> str:
    many = min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0]) - SPARE_DESCRIPTORS
    with tempfile.TemporaryDirectory() as folder:
        certificate, key = f"{folder}/cert.pem", f"{folder}/key.pem"
        request = shlex.split("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=soak")
        subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
        context = ssl.create_default_context(cafile=certificate)
        context.check_hostname = False
        flags = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
        flags += ["--maxclients", str(2 * MAX_CONNECTIONS)]
        of_few, of_many = (cost_of_reconnecting(target, flags, context, count) for count in (many // 10, many))
    report = f"each of {many // 10} costs {of_few}, and each of {many} costs {of_many}"
    assert all(large < 1.5 * small for small, large in zip(of_few, of_many)), f"the cost is not flat: {report}"
    return report
