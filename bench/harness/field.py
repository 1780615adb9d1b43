"""The contenders: their command lines, and starting them side by side."""

import contextlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterator

from servers import Server, free_port, serving

from .setup import RELEASE, SOURCES, TOOLS, class_path

# Each contender's command line, by its name. In it, `{port}` stands for its port.
Field = dict[str, str]
URING, EPOLL, FLOOR = "io_uring", "epoll", "floor"
LOAD_CPU = ["taskset", "-c", "1"]


def program(arguments: str) -> Field:
    return on_both_drivers(f"{RELEASE}/eddyline {arguments}")


def example(name: str, arguments: str = "") -> Field:
    return on_both_drivers(f"{RELEASE}/examples/{name} 127.0.0.1:{{port}} {arguments}")


def on_both_drivers(line: str) -> Field:
    return {URING: f"EDDYLINE_DRIVER=uring {line}", EPOLL: f"EDDYLINE_DRIVER=epoll {line}"}


def rust(name: str) -> str:
    return f"{TOOLS}/peer {name} {{port}}"


def netty(arguments: str) -> str:
    unchecked = "-Dio.netty.buffer.checkBounds=false -Dio.netty.buffer.checkAccessible=false"
    return f"java -XX:+UseSerialGC {unchecked} -cp {class_path()} {arguments} {{port}}"


def node(kind: str) -> str:
    return f"node {SOURCES}/peers/node.js {kind} {{port}}"


def floor(request_bytes: int, reply_bytes: int) -> Field:
    sizes = "" if request_bytes == reply_bytes else f"{request_bytes} {reply_bytes}"
    return {FLOOR: f"{TOOLS}/floor {{port}} {sizes}"}


def without(field: Field, *names: str) -> Field:
    return {name: line for name, line in field.items() if name not in names}


@contextlib.contextmanager
def started(field: Field, cpus: str = "0") -> Iterator[dict[str, Server]]:
    with contextlib.ExitStack() as stack:
        servers = {}
        for name, line in field.items():
            port = free_port()
            words = ["taskset", "-c", cpus, "env", *shlex.split(line.replace("{port}", str(port)))]
            servers[name] = stack.enter_context(serving(words, port, stderr=subprocess.DEVNULL))
        yield servers


def load(*words: object) -> str:
    """Runs a load generator on its own CPU, and returns what it prints."""
    return subprocess.check_output([*LOAD_CPU, *map(str, words)], text=True, timeout=120)


def h2load(server: Server, requests: int, flags: list[str], status: str = "2xx") -> float:
    """The server's CPU nanoseconds for each request. It takes a count, since h2load can hang when a duration ends."""
    before = server.cpu_ns()
    report = load("h2load", "-n", requests, *flags)
    if re.findall(rf"(\d+) {status}", report) != [str(requests)]:
        raise SystemExit(f"not every request got {status}:\n{report}")
    return (server.cpu_ns() - before) / requests


@contextlib.contextmanager
def on_load_cpu() -> Iterator[None]:
    """For when the harness itself is the load."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {1})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
