"""The cache while it keeps its data on disk."""

import contextlib
import tempfile
from collections.abc import Iterator

from harness.field import URING, Field, Servers, program, started
from harness.loads import Load, races_on
from harness.race import Rows, is_wanted, race

from .cache import PEERS, fill, for_every_key

# A rewrite in one server would be measured as part of whichever round it fell in.
LOG = "--save '' --appendonly yes --auto-aof-rewrite-percentage 0 --appendfsync"


@contextlib.contextmanager
def filled(field: Field, sets: list[bytes]) -> Iterator[Servers]:
    """Each server has a folder of its own."""
    with contextlib.ExitStack() as stack:
        folders = {name: stack.enter_context(tempfile.TemporaryDirectory(dir=".")) for name in field}
        servers = stack.enter_context(started({name: f"{line} --dir {folders[name]}" for name, line in field.items()}))
        for server in servers.values():
            fill(server, sets)
        yield servers


def with_log(policy: str) -> Field:
    field = program("kv --port {port}") | {"Valkey": PEERS["Valkey"]}
    return {name: f"{line} {LOG} {policy}" for name, line in field.items()}


def persistence() -> Rows:
    """With an append-only file, beside Valkey; and with only the default snapshots, beside itself without them."""
    sets = for_every_key("SET", "x" * 100)
    if is_wanted(case := "SET of 100 B, 32 at a time, `everysec`"):
        with filled(with_log("everysec"), sets) as servers:
            yield from races_on(servers, {case: Load(sets, depth=32)})
    if is_wanted(case := "SET of 100 B, 50 clients, `always`, in elapsed time"):
        with filled(with_log("always"), sets) as servers:
            # Waiting for the disk takes no CPU, so CPU time would leave out what matters here.
            offered = Load(sets, connections=50)
            yield from race(case, servers, lambda server: 1e9 / offered.run(server, 500)["rate"])
    if is_wanted(case := "SET of 100 B, 32 at a time, default `save`"):
        saving = program("kv --port {port}")[URING]
        with filled({URING: saving, "io_uring without": f"{saving} --save ''"}, sets) as servers:
            yield from races_on(servers, {case: Load(sets, depth=32)})
