"""`eddyline kv` beside Valkey while both keep an append-only file, and beside itself with the default `save`."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.closed_loop import Load, arguments_for, races_on
from harness.field import URING, Field, load, program, started
from harness.race import Rows, is_wanted, race
from harness.setup import RELEASE, TOOLS
from servers import Server

from .cache import PEERS, fill, for_every_key

# A rewrite in one server would be measured as part of whichever round it fell in.
LOG = "--save '' --appendonly yes --auto-aof-rewrite-percentage 0 --appendfsync"


@contextlib.contextmanager
def filled(field: Field, sets: list[bytes]) -> Iterator[dict[str, Server]]:
    """Each server has a folder of its own, beside the build: the system's temporary folder may be in memory."""
    with contextlib.ExitStack() as stack:
        folders = {name: stack.enter_context(tempfile.TemporaryDirectory(dir=RELEASE)) for name in field}
        servers = stack.enter_context(started({name: f"{line} --dir {folders[name]}" for name, line in field.items()}))
        for server in servers.values():
            fill(server, sets)
        yield servers


def with_log(policy: str) -> Field:
    field = program("kv --port {port}") | {"Valkey": PEERS["Valkey"]}
    return {name: f"{line} {LOG} {policy}" for name, line in field.items()}


def persistence() -> Rows:
    sets = for_every_key("SET", "x" * 100)
    if is_wanted(case := "SET of 100 B, 32 at a time, `everysec`"):
        with filled(with_log("everysec"), sets) as servers:
            yield from races_on(servers, {case: Load(sets, depth=32)})
    if is_wanted(case := "SET of 100 B, 50 clients, `always`, in elapsed time"):
        with filled(with_log("always"), sets) as servers, tempfile.TemporaryDirectory() as folder:
            arguments = arguments_for(Load(sets, connections=50), Path(folder))
            yield from race(case, servers, lambda server: elapsed_ns(server, arguments))
    if is_wanted(case := "SET of 100 B, 32 at a time, default `save`"):
        saving = program("kv --port {port}")
        with filled(saving | {"io_uring without": f"{saving[URING]} --save ''"}, sets) as servers:
            yield from races_on(servers, {case: Load(sets, depth=32)})


def elapsed_ns(server: Server, arguments: list[object]) -> float:
    """For each request. Waiting for the disk takes no CPU, so CPU time would leave out what matters here."""
    report = load(TOOLS / "load", server.port, *arguments, "--pid", server.pid, "--seconds", 0.5)
    return 1e9 / json.loads(report)["rate"]
