"""The contenders: their command lines, and starting them side by side."""

import contextlib
import os
import shlex
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from servers import Server, free_port, serving

from .setup import BENCHES, BUN, CLASS_PATH, RELEASE, SOURCES, TOOLS

Contender = TypeVar("Contender")
# Each contender's command line, by its name. In it, `{port}` stands for its port.
Field = dict[str, str]
# A command line, or a function that is given the port and makes one.
Line = str | Callable[[int], str]
Servers = dict[str, Server]

URING, EPOLL, FLOOR = "io_uring", "epoll", "floor"
SERVER_CPU, LOAD_CPU, BOTH_CPUS = "0", "1", "0,1"


def program(arguments: str) -> Field:
    return on_both_drivers(f"{RELEASE}/eddyline {arguments}")


def example(name: str, arguments: str = "") -> Field:
    return on_both_drivers(f"{RELEASE}/examples/{name} 127.0.0.1:{{port}} {arguments}")


def on_both_drivers(line: str) -> Field:
    return {URING: f"EDDYLINE_DRIVER=uring {line}", EPOLL: f"EDDYLINE_DRIVER=epoll {line}"}


def service(name: str) -> str:
    """One of the servers in eddyline-tokio's benchmark `contenders`."""
    return f"{BENCHES}/contenders serve {name} 127.0.0.1:{{port}}"


def rust(name: str) -> str:
    return f"{TOOLS}/peer {name} {{port}}"


def netty(arguments: str) -> str:
    unchecked = "-Dio.netty.buffer.checkBounds=false -Dio.netty.buffer.checkAccessible=false"
    return f"java -XX:+UseSerialGC {unchecked} -cp {CLASS_PATH} {arguments} {{port}}"


def node(kind: str) -> str:
    return f"node {SOURCES}/peers/node.js {kind} {{port}}"


def bun() -> str:
    return f"{BUN} {SOURCES}/peers/bun.js {{port}}"


def floor(request_bytes: int, reply_bytes: int) -> Field:
    sizes = "" if request_bytes == reply_bytes else f"{request_bytes} {reply_bytes}"
    return {FLOOR: f"{TOOLS}/floor {{port}} {sizes}"}


def configured(command: str, configuration: str) -> Line:
    """A command whose last argument is a file with this text, in which `{port}` stands for the port."""

    def line(port: int) -> str:
        configuration_of(port).write_text(configuration.replace("{port}", str(port)))
        return f"{command} {configuration_of(port)}"

    return line


def configuration_of(port: int) -> Path:
    return Path(f"{port}.conf").resolve()


def with_site_file(text: str) -> dict[str, Line]:
    return {name: configured(line, text) for name, line in program("serve --config").items()}


def without(field: Mapping[str, Contender], *names: str) -> dict[str, Contender]:
    return {name: contender for name, contender in field.items() if name not in names}


def ours_and(field: Mapping[str, Contender], *peers: str) -> dict[str, Contender]:
    return {name: field[name] for name in (URING, EPOLL, *peers)}


def pinned(cpus: str, *words: object) -> list[str]:
    return ["taskset", "-c", cpus, "env", *map(str, words)]


@contextlib.contextmanager
def running(line: Line, cpus: str = SERVER_CPU, stderr: int = subprocess.DEVNULL) -> Iterator[Server]:
    port = free_port()
    words = shlex.split(line.replace("{port}", str(port)) if isinstance(line, str) else line(port))
    with serving(pinned(cpus, *words), port, stderr) as server:
        yield server


@contextlib.contextmanager
def started(field: Mapping[str, Line], cpus: str = SERVER_CPU) -> Iterator[Servers]:
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(running(line, cpus)) for name, line in field.items()}


def load(*words: object) -> str:
    """Runs a load generator on its own CPU, and returns what it prints."""
    return subprocess.check_output(pinned(LOAD_CPU, *words), text=True, timeout=60)


@contextlib.contextmanager
def on_load_cpu() -> Iterator[None]:
    """For when the harness itself is the load."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {int(LOAD_CPU)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
