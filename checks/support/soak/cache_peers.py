"""The cache while its replicas, its primary, the target of MIGRATE or its disk stall, and while it is killed."""

import contextlib
import ctypes
import os
import resource
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cache_rig import Rig, rigged, send, withstands_each
from dialects import command
from resp import Connection
from targets import MIB, Target, comes_true

KIB = 1 << 10
APPEND_ONLY = ["--appendonly", "yes", "--auto-aof-rewrite-percentage", "0"]
FULL_SYNC = command(b"REPLCONF", b"capa", b"eof") + command(b"PSYNC", b"?", b"-1")


def fill(rig: Rig, mebibytes: int) -> None:
    for batch in range(mebibytes):
        rig.bystander.pipeline(("set", f"{batch}:{number}", "x" * 4 * KIB) for number in range(256))


def overwrite(rig: Rig, count: int) -> None:
    """One small write in each turn of the server's loop, which is the dearest way to fill a replica's buffer."""
    for _ in range(count):
        rig.run(b"SET", b"key", bytes(6 * KIB))


def replicas_that_stop_reading(rig: Rig) -> None:
    rig.crowd(30, command(b"PSYNC", b"?", b"-1"))
    overwrite(rig, 7000)


def replicas_that_stall_in_a_full_sync(rig: Rig) -> None:
    fill(rig, 40)
    rig.run(b"BGSAVE")
    rig.crowd(30, FULL_SYNC)
    fill(rig, 40)
    overwrite(rig, 2000)


def whole_snapshots_that_are_not_read(rig: Rig) -> None:
    fill(rig, 48)
    for _ in range(24):
        rig.crowd(1, command(b"SYNC"))


def primary_that_stalls_in_a_full_sync(rig: Rig) -> None:
    """The replica serves its old data meanwhile, and frees what it had loaded when it gives up."""
    listener = rig.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.settimeout(30)
    rig.run(b"CONFIG", b"SET", b"repl-timeout", b"2")
    rig.run(b"REPLICAOF", b"127.0.0.1", b"%d" % listener.getsockname()[1])
    link = rig.cleanup.enter_context(listener.accept()[0])
    for line in link.makefile("rb"):
        if line == b"PSYNC\r\n":
            break
        link.sendall({b"PING\r\n": b"+PONG\r\n", b"REPLCONF\r\n": b"+OK\r\n"}.get(line, b""))
    link.sendall(b"+FULLRESYNC %s 0\r\n$EOF:%s\r\nREDIS0009" % (b"a" * 40, b"b" * 40))
    for number in range(100):
        link.sendall(b"\x00\x03%03d\x80" % number + MIB.to_bytes(4) + bytes(MIB))
    assert rig.run(b"GET", b"bystander") == b"safe"
    rig.cleanup.enter_context(listener.accept()[0])
    rig.run(b"REPLICAOF", b"NO", b"ONE")


def migrations_to_a_stalled_target(rig: Rig) -> None:
    listener = rig.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    rig.run(b"SET", b"key", os.urandom(16 * MIB))
    rig.crowd(70, command(b"MIGRATE", b"127.0.0.1", b"%d" % listener.getsockname()[1], b"key", b"0", b"5000", b"COPY"))
    assert rig.run(b"STRLEN", b"key") == b"%d" % (16 * MIB)


@contextlib.contextmanager
def stalled(rig: Rig, thread_name: str) -> Iterator[None]:
    """Stops one of the server's threads, as a disk that does not answer would."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    rig.settle()
    names = Path(f"/proc/{rig.server.pid}/task").glob("*/comm")
    [thread] = [int(name.parent.name) for name in names if name.read_text().startswith(thread_name)]

    def trace(request: int) -> None:
        if ctypes.CDLL(None, use_errno=True).ptrace(request, thread, None, None) != 0:
            raise OSError(ctypes.get_errno(), "ptrace failed")

    trace(seize)
    trace(interrupt)
    os.waitpid(thread, any_thread)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            trace(detach)


def stalled_append_only_file(rig: Rig) -> None:
    with stalled(rig, "aof-write"):
        for client in rig.crowd(200, b""):
            client.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                for _ in range(80):
                    send(client, command(b"SET", b"key", bytes(64 * KIB)))
        rig.settle()


def stalled_snapshot(rig: Rig) -> None:
    rig.run(b"SAVE")
    fill(rig, 48)
    with stalled(rig, "snapshot"):
        rig.run(b"BGSAVE")
        for _ in range(3):
            fill(rig, 48)
    rig.await_figure("rdb_bgsave_in_progress", "0")
    assert rig.figure("rdb_last_bgsave_status") == "ok"


def count_until_refused(port: int, most: int) -> int:
    """Increments a counter, and returns the last value that was acknowledged."""
    acknowledged = 0
    with Connection(port) as writer, contextlib.suppress(RuntimeError, ConnectionError):
        while acknowledged < most:
            acknowledged = int(writer.run("incr", "counter")[1])
    return acknowledged


def killed(target: Target, is_disk_full: bool) -> int:
    """With the default `appendfsync`, no acknowledged write is lost to `kill -9`. Returns how many there were."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--dir", folder, *APPEND_ONLY]
        with rigged(target, flags) as rig:
            if is_disk_full:
                resource.prlimit(rig.server.pid, resource.RLIMIT_FSIZE, (8 * KIB, 8 * KIB))
            acknowledged = count_until_refused(rig.server.port, most=1000)
            if is_disk_full:
                assert comes_true(lambda: rig.figure("aof_last_write_status") == "err") and rig.run(b"GET", b"counter")
            rig.server.process.kill()
        with rigged(target, flags) as rig:
            found = int(rig.run(b"GET", b"counter"))
    assert found >= acknowledged, f"{acknowledged} writes were acknowledged and {found} kept, with {is_disk_full=}"
    return acknowledged


TROUBLES = [
    (replicas_that_stop_reading, []),
    (replicas_that_stall_in_a_full_sync, []),
    (whole_snapshots_that_are_not_read, []),
    (primary_that_stalls_in_a_full_sync, []),
    (migrations_to_a_stalled_target, []),
    (stalled_append_only_file, APPEND_ONLY),
    (stalled_snapshot, []),
]


def cache_peers(target: Target) -> str:
    writes = sum(killed(target, is_disk_full) for is_disk_full in [False] * 5 + [True])
    return f"{writes} acknowledged writes outlived 6 kills; {withstands_each(target, TROUBLES)}"
