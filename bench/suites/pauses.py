"""The longest that the cache keeps one client waiting while it does heavy work for another."""

import subprocess
import time
from collections.abc import Callable

from harness.field import BOTH_CPUS, LOAD_CPU, SERVER_CPU, on_load_cpu, pinned, started, without
from harness.race import Rows, race, scaled
from resp import Connection
from servers import Server

from .commands import FIELD, fill


def pauses() -> Rows:
    """The longest that another client waits, in one run. A few milliseconds can be the scheduler's doing, on either side."""
    # A thread that frees memory needs a core of its own, as it would have in production.
    for case, measure, cpus in [
        ("Deleting a set of 5 million", deleting, BOTH_CPUS),
        ("Expiring a million keys at once", expiring, BOTH_CPUS),
        ("Growing to 10 million keys", growing, SERVER_CPU),
    ]:
        with started(without(FIELD, "Redis"), cpus) as servers, on_load_cpu():
            yield from race(case, servers, measure, rounds=1)


def longest_wait_ns(server: Server, is_done: Callable[[], bool]) -> float:
    longest = 0
    with Connection(server.port) as client:
        while not is_done():
            start = time.perf_counter_ns()
            client.run("ping")
            longest = max(longest, time.perf_counter_ns() - start)
            time.sleep(0.0005)
    return longest


def deleting(server: Server) -> float:
    fill(server, scaled(5_000_000), "'sadd', 'big', 'element:' .. n(i)")
    with Connection(server.port) as client:
        client.socket.sendall(b"del big\r\n")
        end = time.time() + 2
        return longest_wait_ns(server, lambda: time.time() > end)


def expiring(server: Server) -> float:
    deadline = time.time() + 5
    fill(server, scaled(1_000_000), f"'set', n(i), 'xxx', 'pxat', '{int(deadline * 1000)}'")
    time.sleep(deadline - time.time() - 0.1)
    with Connection(server.port) as watcher:
        return longest_wait_ns(server, lambda: watcher.run("dbsize")[1] == b"0")


def growing(server: Server) -> float:
    words = f"redis-benchmark -p {server.port} -n {scaled(10_100_000)} -c 1 -P 100 -r 2000000000 -t set".split()
    with subprocess.Popen(pinned(LOAD_CPU, *words), stdout=subprocess.DEVNULL) as writer:
        return longest_wait_ns(server, lambda: writer.poll() is not None)
