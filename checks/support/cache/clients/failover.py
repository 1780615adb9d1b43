"""Three Sentinels watch a primary and two replicas. The primary is killed while redis-py writes, and then comes back."""

import contextlib
import shlex
import sys
import tempfile
from pathlib import Path

import redis
from replicas import eventually
from servers import Server, free_port, serving

PASSWORD = "secret"


class Deployment:
    """The servers and Sentinels, set up as the manual says."""

    def __init__(self, program: list[str], folder: Path, stack: contextlib.ExitStack) -> None:
        self.program, self.folder, self.stack = program, folder, stack
        self.ports = [free_port() for _ in range(3)]
        self.servers: dict[int, Server] = {}
        for port in self.ports:
            (folder / str(port)).mkdir()
            lines = [f"port {port}", f"dir {folder / str(port)}", "logfile log", "appendonly yes"]
            lines += [f"requirepass {PASSWORD}", f"masterauth {PASSWORD}", "min-replicas-to-write 1"]
            lines += [f"replicaof 127.0.0.1 {self.ports[0]}"] * (port != self.ports[0])
            self.settings(port).write_text("\n".join(lines) + "\n")
            self.start(port)
        eventually("both replicas connected", lambda: len(self.client(self.ports[0]).role()[2]) == 2)
        self.sentinel = redis.Sentinel([("127.0.0.1", self.start_sentinel()) for _ in range(3)], socket_timeout=5)

    def settings(self, port: int) -> Path:
        return self.folder / f"{port}.conf"

    def start(self, port: int) -> None:
        self.servers[port] = self.stack.enter_context(serving([*self.program, str(self.settings(port))], port))

    def start_sentinel(self) -> int:
        port = free_port()
        watch = [f"monitor main 127.0.0.1 {self.ports[0]} 2", f"auth-pass main {PASSWORD}"]
        watch += ["down-after-milliseconds main 3000", "failover-timeout main 10000"]
        lines = ["bind 127.0.0.1", f"port {port}", f"dir {self.folder}", *(f"sentinel {line}" for line in watch)]
        self.settings(port).write_text("\n".join(lines) + "\n")
        self.stack.enter_context(serving(["redis-sentinel", str(self.settings(port))], port))
        return port

    def client(self, port: int) -> redis.Redis:
        return redis.Redis("127.0.0.1", port, password=PASSWORD, decode_responses=True)

    def primary(self) -> int:
        with contextlib.suppress(redis.ConnectionError):
            return self.sentinel.discover_master("main")[1]
        return 0

    def is_settled(self) -> bool:
        """Whether every Sentinel knows the others and sees two replicas follow the same primary."""
        primary = self.primary()
        for sentinel in self.sentinel.sentinels:
            state, replicas = sentinel.sentinel_master("main"), sentinel.sentinel_slaves("main")
            links = [(it["flags"], it["master-port"], it["master-link-status"]) for it in replicas]
            if (state["flags"], state["num-other-sentinels"], links) != ("master", 2, [("slave", primary, "ok")] * 2):
                return False
        return True


class Writer:
    """An application that finds the primary through Sentinel, and notes the writes that every live replica has."""

    def __init__(self, sentinel: redis.Sentinel) -> None:
        self.client, self.next, self.safe = sentinel.master_for("main", password=PASSWORD), 0, set()

    def write(self, replicas: int) -> bool:
        self.next += 1
        with contextlib.suppress(redis.RedisError):
            _, reached = self.client.pipeline(transaction=False).sadd("written", self.next).wait(replicas, 500).execute()
            if reached >= replicas:
                self.safe.add(str(self.next))
                return True
        return False


def check_data(deployment: Deployment, writer: Writer) -> None:
    eventually("all three servers followed one primary", deployment.is_settled)
    eventually("a write reached both replicas", lambda: writer.write(2))
    held = [deployment.client(port).smembers("written") for port in deployment.ports]
    assert held[0] == held[1] == held[2] and writer.safe <= held[0], "an acknowledged write is lost"
    for port in deployment.ports:
        lines = [line for line in deployment.settings(port).read_text().splitlines() if line.startswith("replicaof")]
        assert lines == [f"replicaof 127.0.0.1 {deployment.primary()}"] * (port != deployment.primary()), lines
    assert deployment.sentinel.slave_for("main", password=PASSWORD).scard("written") == len(held[0])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        deployment = Deployment(shlex.split(sys.argv[1]), Path(folder), stack)
        writer, first = Writer(deployment.sentinel), deployment.ports[0]
        check_data(deployment, writer)
        eventually("500 writes were safe", lambda: writer.write(2) and len(writer.safe) >= 500)

        deployment.servers[first].process.kill()
        deployment.servers[first].process.wait()
        eventually("the client wrote to a new primary", lambda: writer.write(1))
        second = deployment.primary()
        stats = deployment.client(second).info("stats")
        assert second != first and (stats["sync_full"], stats["sync_partial_ok"]) == (0, 1), stats
        deployment.start(first)
        check_data(deployment, writer)
        print("after the primary was killed, the client followed, and the old primary came back as a replica")

        deployment.sentinel.sentinels[0].sentinel_failover("main")
        eventually("Sentinel changed the primary", lambda: deployment.primary() not in (0, second))
        check_data(deployment, writer)
        print("SENTINEL FAILOVER moved the primary again")


if __name__ == "__main__":
    main()
