"""The CPU time that servers take to publish to 1,000 subscribers. Each argument is a server's command line."""

import resource
import shlex
import socket
import sys
from pathlib import Path

from resp import Connection, encode, serving

SUBSCRIBERS = 1000
# The size of a message, how many are published at once, and how many times.
CASES = [(64, 1, 100), (64, 32, 50), (16384, 1, 20)]


def cpu_ns(pid: int) -> int:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def receive(subscriber: Connection, size: int) -> None:
    while size:
        size -= len(subscriber.socket.recv(size, socket.MSG_WAITALL))


def measure(port: int, pid: int) -> list[float]:
    """Nanoseconds for each message that a subscriber gets, in each case."""
    publisher, *subscribers = [Connection(port) for _ in range(SUBSCRIBERS + 1)]
    for subscriber in subscribers:
        subscriber.run("subscribe", "news")
    costs = []
    for size, depth, rounds in CASES:
        message = "m" * size
        before = cpu_ns(pid)
        for _ in range(rounds):
            assert publisher.pipeline([("publish", "news", message)] * depth) == [(":", b"%d" % SUBSCRIBERS)] * depth
            for subscriber in subscribers:
                receive(subscriber, len(encode(("message", "news", message))) * depth)
        costs.append((cpu_ns(pid) - before) / (rounds * depth * SUBSCRIBERS))
    return costs


resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
print(*(f"{size} B x {depth}".rjust(14) for size, depth, _ in CASES), " ns a delivery")
for command in sys.argv[1:]:
    with serving(["taskset", "-c", "0", *shlex.split(command)]) as server:
        print(*(f"{cost:14.0f}" for cost in measure(*server)), "", command)
