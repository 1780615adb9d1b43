"""Measures cache servers side by side. Needs redis-benchmark on PATH, two cores and an otherwise idle machine."""

import argparse
import contextlib
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from resp import Connection, serving

RANDOM = "__rand_int__"
# What each type is filled with, and what is then timed. K stands for the key and M for a member.
COLLECTIONS = {
    "rpush K M": ["lrange K 0 99", "lpush K M", "rpush K M", "lpop K", "rpop K"],
    "hset K M xxx": ["hget K M", "hset K M yyy"],
    "sadd K M": ["sismember K M", "sadd K M", "spop K"],
    "zadd K 0 M": ["zrank K M", "zrange K 0 99", "zadd K 0 M", f"zadd K {RANDOM} M", "zpopmin K"],
}


@dataclass
class Server:
    port: int
    pid: int

    def run(self, *command: str) -> bytes:
        return Connection(self.port).run(*command)[1]

    def start_load(self, requests: int, flags: str) -> subprocess.Popen:
        command = f"taskset -c 1 redis-benchmark -p {self.port} -n {requests} {flags}"
        return subprocess.Popen(command.split(), stdout=subprocess.DEVNULL)

    def load(self, requests: int, flags: str) -> None:
        if self.start_load(requests, flags).wait():
            raise SystemExit(f"redis-benchmark failed on: {flags}")

    def fill(self, count: int, command: str) -> None:
        """Runs a command for each number below `count`. In it, `i` is the number, and `n(i)` is twelve digits."""
        loop = f"for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do redis.call({command}) end"
        script = f"local function n(i) return string.format('%012d', i) end {loop}"
        for start in range(0, count, 50_000):
            self.run("eval", script, "0", str(start), str(min(count, start + 50_000) - 1))

    def cpu_ns(self) -> int:
        return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{self.pid}/task").glob("*/schedstat"))

    def resident_mib(self) -> float:
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) / 1024

    def cost(self, requests: int, flags: str) -> float:
        """The server's CPU nanoseconds for each request."""
        before = self.cpu_ns()
        self.load(requests, flags)
        return (self.cpu_ns() - before) / requests

    def longest_wait_ms(self, is_done: Callable[[], bool]) -> float:
        """The slowest PING of another client, until `is_done`."""
        client, longest = Connection(self.port), 0.0
        while not is_done():
            start = time.perf_counter()
            client.run("ping")
            longest = max(longest, time.perf_counter() - start)
            time.sleep(0.0005)
        return longest * 1000


Rows = Iterator[tuple[str, float]]


def both_depths(server: Server, label: str, flags: str, requests: int = 160_000) -> Rows:
    yield f"{label}, pipelined", server.cost(requests, f"-P 16 {flags}")
    yield label, server.cost(min(requests // 4, 15_000), flags)


def strings(server: Server) -> Rows:
    """redis-benchmark's own tests, in CPU nanoseconds a request."""
    for test in ["set", "get", "incr", "mset", "lpush", "lpop", "hset"]:
        yield from both_depths(server, f"{test} 3 B", f"-r 100000 -t {test}")
    server.fill(600, "'lpush', 'mylist', 'xxx'")
    for length in [100, 600]:
        yield from both_depths(server, f"lrange {length}", f"lrange mylist 0 {length - 1}", 16_000)
    yield from both_depths(server, "set with expiry", f"-r 100000 set key:{RANDOM} xxx ex 100")
    server.run("config", "set", "maxmemory", "20mb", "maxmemory-policy", "allkeys-lru")
    server.load(400_000, "-P 100 -r 2000000000 -d 32 -t set")
    yield from both_depths(server, "set that evicts", "-r 2000000000 -d 32 -t set")


def large_values(server: Server) -> Rows:
    """The same with 16 KiB values."""

    def rows(tests: list[str]) -> Rows:
        for test in tests:
            requests = 1600 if test == "mset" else 8000
            yield f"{test} 16 KiB, pipelined", server.cost(requests, f"-P 16 -r 1000 -d 16384 -t {test}")
            yield f"{test} 16 KiB", server.cost(requests // 2, f"-r 1000 -d 16384 -t {test}")

    for tests in [["set", "get", "hset"], ["mset"], ["lpush", "lpop"], ["rpush", "rpop"]]:
        # In a virtual machine the first touch of a page can cost more than all the rest, so one pass is not counted.
        yield from [list(rows(tests)) for _ in range(2)][1]


def collections(server: Server, size: int) -> Rows:
    keys = 1_000_000 // size
    key, member = (f"k{RANDOM}", f"element:{5:012}") if keys > 1 else (f"k{0:012}", f"element:{RANDOM}")
    for filler, commands in COLLECTIONS.items():
        words = {"K": f"'k' .. n(i % {keys})", "M": f"'element:' .. n(math.floor(i / {keys}))"}
        server.fill(1_000_000, ", ".join(words.get(word, repr(word)) for word in filler.split()))
        for command in commands:
            flags = f"-r {max(keys, size)} {command.replace('K', key).replace('M', member)}"
            yield from both_depths(server, command.replace(RANDOM, "N"), flags, 32_000 if "range" in command else 160_000)
        server.run("flushall", "sync")
        time.sleep(0.2)


def small_collections(server: Server) -> Rows:
    """CPU nanoseconds a request, on 100,000 collections of 10 members."""
    return collections(server, 10)


def large_collections(server: Server) -> Rows:
    """CPU nanoseconds a request, on one collection of a million members."""
    return collections(server, 1_000_000)


def pauses(server: Server) -> Rows:
    """The longest that another client waits, in milliseconds."""
    server.fill(5_000_000, "'sadd', 'big', 'element:' .. n(i)")
    Connection(server.port).socket.sendall(b"del big\r\n")
    end = time.time() + 2
    yield "delete a set of 5 million", server.longest_wait_ms(lambda: time.time() > end)

    deadline = time.time() + 4
    server.fill(1_000_000, f"'set', n(i), 'xxx', 'pxat', '{int(deadline * 1000)}'")
    time.sleep(deadline - time.time() - 0.1)
    watcher = Connection(server.port)
    yield "expire a million keys", server.longest_wait_ms(lambda: watcher.run("dbsize")[1] == b"0")

    load = server.start_load(10_100_000, "-c 1 -P 100 -r 2000000000 -t set")
    yield "grow to 10 million keys", server.longest_wait_ms(lambda: load.poll() is not None)


def memory(server: Server) -> Rows:
    """Resident MiB with `maxmemory 100mb`, as the size of the values written changes."""
    server.run("config", "set", "maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
    for size, requests in [(32, 2_500_000), (1000, 400_000), (16384, 30_000), (200, 1_200_000)]:
        server.load(requests, f"-c 4 -P 32 -r 2000000000 -d {size} -t set")
        time.sleep(1.2)
        yield f"{size} B values", server.resident_mib()


def main() -> None:
    suites = {suite.__name__: suite for suite in [strings, large_values, small_collections, large_collections, pauses, memory]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("servers", nargs="+", type=shlex.split, help="the commands that start them, ours first")
    args = parser.parse_args()
    suite = suites[args.suite]
    # A background thread that frees memory needs a core of its own, as it would have in production.
    pinned = [] if suite is pauses else ["taskset", "-c", "0"]
    print(suite.__doc__)
    print(" " * 28, *(f"{Path(command[0]).name:>14}" for command in args.servers))
    with contextlib.ExitStack() as stack:
        servers = [Server(*stack.enter_context(serving(pinned + command))) for command in args.servers]
        for row in zip(*map(suite, servers)):
            ours, *peers = (figure for _, figure in row)
            lead = f"{min(peers) / ours:6.2f}x" if peers else ""
            print(f"{row[0][0]:28}", *(f"{figure:14,.1f}" for _, figure in row), lead, flush=True)


if __name__ == "__main__":
    main()
