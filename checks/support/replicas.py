"""Sets up and watches replication, for checks and benchmarks."""

import time
from collections.abc import Callable

from resp import Connection


def eventually(what: str, holds: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise SystemExit(f"it never happened that {what}")
        time.sleep(0.005)


def info(client: Connection, section: str = "replication") -> dict[str, str]:
    lines = client.run("info", section)[1].decode().splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def follow(replica: Connection, primary_port: int) -> None:
    """Makes a server a replica, and waits until it has its primary's data."""
    replica.run("replicaof", "127.0.0.1", str(primary_port))
    eventually("the link came up", lambda: info(replica)["master_link_status"] == "up")


def catch_up(replica: Connection, primary: Connection) -> None:
    def place(client: Connection) -> tuple[str, str]:
        fields = info(client)
        return fields["master_replid"], fields["master_repl_offset"]

    eventually("the replica caught up", lambda: place(replica) == place(primary))
