"""`eddyline kv` beside Valkey, each with a replica of its own kind: a full sync, and writes while the replica follows."""

import contextlib
import time
from collections.abc import Iterator

from harness.field import LOAD_CPU, Servers, program, running, started
from harness.loads import Load, races_on
from harness.race import Rows, is_wanted, race, scaled
from replicas import catch_up, follow, info
from resp import Connection
from servers import Server

from .cache import fill, for_every_key

# The replica shares its core with the load, so it may fall behind. That must not cut it off.
SETTINGS = "--bind 127.0.0.1 --port {port} --save '' --client-output-buffer-limit 'replica 0 0 0'"
# At its fastest, Valkey starts a sync at once, and as a replica loads straight from the socket.
DISKLESS = "--dbfilename {port}.rdb --repl-diskless-sync-delay 0 --repl-diskless-load swapdb"
FIELD = program(f"kv {SETTINGS}") | {"Valkey": f"valkey-server {SETTINGS} {DISKLESS}"}
SYNCED_KEYS = 5_000_000


def replication() -> Rows:
    """With a replica of the same kind. The primary has one core, and the replica shares the other with the load. Valkey
    syncs without a file, which is its faster way."""
    yield from full_sync()
    yield from writes()


def full_sync() -> Rows:
    def measure(name: str) -> float:
        with running(FIELD[name], LOAD_CPU) as replica, Connection(replica.port) as client:
            begun = time.perf_counter_ns()
            follow(client, primaries[name].port)
            elapsed = time.perf_counter_ns() - begun
            if client.run("dbsize")[1] != b"%d" % scaled(SYNCED_KEYS):
                raise SystemExit(f"the replica of {name} lacks keys")
            return elapsed

    case = "A full sync of 5 million values of 100 B, from start to end"
    if is_wanted(case):
        with started(FIELD) as primaries:
            for primary in primaries.values():
                store_random_values(primary)
            yield from race(case, {name: name for name in FIELD}, measure, rounds=3)


def store_random_values(server: Server) -> None:
    """A script makes them, since sending that many would take longer than the race. They do not compress."""
    script = """
        local pool = ''
        for seed = 1, 100 do pool = pool .. redis.sha1hex(ARGV[1] .. seed) end
        for key = ARGV[1], ARGV[2] do
            redis.call('set', string.format('key:%07d', key), pool:sub(key % 3900 + 1, key % 3900 + 100))
        end"""
    with Connection(server.port) as client:
        for first in range(0, scaled(SYNCED_KEYS), scaled(100_000)):
            client.run("eval", script, "0", str(first), str(first + scaled(100_000) - 1))


@contextlib.contextmanager
def with_replicas() -> Iterator[Servers]:
    with started(FIELD) as primaries, started(FIELD, LOAD_CPU) as replicas:
        for name, primary in primaries.items():
            with Connection(replicas[name].port) as replica:
                follow(replica, primary.port)
        yield primaries
        for name, primary in primaries.items():
            with Connection(replicas[name].port) as replica, Connection(primary.port) as client:
                catch_up(replica, client)
                if info(client, "stats")["sync_full"] != "1":
                    raise SystemExit(f"the replica of {name} lost its link")


def writes() -> Rows:
    case = "SET of 100 B, 32 at a time, with a replica: the primary's CPU"
    if is_wanted(case):
        sets = for_every_key("SET", "x" * 100)
        with with_replicas() as primaries:
            for primary in primaries.values():
                fill(primary, sets)
            yield from races_on(primaries, {case: Load(sets, depth=32)})
