"""`eddyline kv` beside Valkey: saving and loading 5 million values of 100 B, and what a snapshot costs clients who write."""

import os
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.field import LOAD_CPU, Servers, on_load_cpu, pinned, program, running, started
from harness.loads import Load
from harness.race import Result, Rows, in_rounds, is_wanted, race, scaled
from replicas import info
from resp import Connection, encode
from servers import Server

from .replication import SYNCED_KEYS, store_random_values

SETTINGS = "--bind 127.0.0.1 --port {port} --save ''"
LINES = program(f"kv {SETTINGS}") | {"Valkey": f"valkey-server {SETTINGS} --rdbcompression no"}
FIELD = {name: f"{line} --dbfilename {name}.rdb" for name, line in LINES.items()}
MEMBERS, ROUNDS = 1_000_000, 3
# In these commands `#` stands for a number of seven digits.
ADDITIONS = ["HSET hash field:# value", "ZADD rank # member:#", "SADD members member:#", "LPUSH queue element"]
CHANGES = [
    "HSET hash field:# other",
    "ZADD rank 1# member:#",
    "SREM members member:#",
    "SADD members member:#",
    "LPUSH queue element",
    "RPOP queue",
]
FILL = """
    for number = ARGV[1], ARGV[1] + 99999 do
        local words = {}
        for at = 2, #ARGV do words[at - 1] = ARGV[at]:gsub('#', string.format('%07d', number)) end
        redis.call(unpack(words))
    end"""


def snapshots() -> Rows:
    """The server has one core for its commands and its saving, and the load has the other. Valkey's compression is off,
    which makes it faster. The longest wait depends on the disk."""
    yield from strings()
    for name in FIELD:
        Path(f"{name}.rdb").unlink(missing_ok=True)
    yield from large_collections()


def strings() -> Rows:
    saving, loading, writes = (
        "Saving 5 million values of 100 B: CPU",
        "Loading them: time to the first reply",
        "pipelined SET",
    )
    if any(map(is_wanted, (saving, loading, writes))):
        with started(FIELD) as servers:
            for server in servers.values():
                store_random_values(server)
                saving_cpu(server)
            yield from race(saving, servers, saving_cpu, rounds=ROUNDS)
        yield from race(loading, FIELD, loading_time, rounds=ROUNDS)
    if is_wanted(writes):
        template = encode(["SET", "key:#######", "x" * 100]).replace(b"#######", b"%07d")
        sets = Load([template % key for key in spread(scaled(SYNCED_KEYS))], depth=32, connections=16)
        with started(FIELD) as servers:
            for server in servers.values():
                await_keys(server)
            yield from under_writes(writes, servers, sets)


def spread(count: int) -> Iterator[int]:
    """Each number below `count`, far from the one before."""
    return (step * 1_234_577 % count for step in range(count))


def saving_cpu(server: Server) -> float:
    """Valkey saves in a child process, whose time is its parent's once it has ended."""

    def ticks() -> int:
        return sum(map(int, Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11:15]))

    with Connection(server.port) as client:
        before = ticks()
        client.run("bgsave")
        while is_saving(client):
            time.sleep(0.02)
        return (ticks() - before) * 1e9 / os.sysconf("SC_CLK_TCK")


def is_saving(client: Connection) -> bool:
    state = info(client, "persistence")
    if state["rdb_last_bgsave_status"] != "ok":
        raise SystemExit("a save has failed")
    return state["rdb_bgsave_in_progress"] == "1"


def loading_time(line: str) -> float:
    begun = time.perf_counter_ns()
    with running(line) as server:
        await_keys(server)
        return time.perf_counter_ns() - begun


def await_keys(server: Server) -> None:
    with Connection(server.port) as client:
        while (reply := client.pipeline([["dbsize"]])[0])[0] == "-":
            time.sleep(0.005)
        if reply[1] != b"%d" % scaled(SYNCED_KEYS):
            raise SystemExit("keys are missing")


def large_collections() -> Rows:
    writes = "writes to four collections of a million members"
    if is_wanted(writes):
        with started(FIELD) as servers:
            for server in servers.values():
                with Connection(server.port) as client:
                    for first in range(0, scaled(MEMBERS), 100_000):
                        client.pipeline(["eval", FILL, "0", str(first), *line.split()] for line in ADDITIONS)
            template = b"".join(encode(line.replace("#", "#######").split()) for line in CHANGES)
            requests = [template.replace(b"#######", b"%07d" % number) for number in spread(scaled(MEMBERS))]
            yield from under_writes(writes, servers, Load(requests, depth=8, connections=16))


@dataclass
class Cost:
    longest_wait_ns: float
    resident_bytes: float
    added_bytes: float


def under_writes(label: str, servers: Servers, writes: Load) -> Rows:
    with on_load_cpu():
        costs = in_rounds(servers, lambda server: cost_of_snapshot(server, writes), ROUNDS)
    for case, part, unit in [
        (f"The longest wait in a snapshot under {label}", "longest_wait_ns", "ns"),
        ("The memory that it adds", "added_bytes", "B"),
        ("The memory before it", "resident_bytes", "B"),
    ]:
        figures = {name: [getattr(cost, part) for cost in rounds] for name, rounds in costs.items()}
        yield Result(case, figures, unit, failed=[name for name in servers if name not in costs])


def cost_of_snapshot(server: Server, writes: Load) -> Cost:
    words = pinned(LOAD_CPU, *writes.command(server, milliseconds=600_000))
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as writers, Connection(server.port) as client:
        try:
            commands = int(info(client, "stats")["total_commands_processed"])
            while int(info(client, "stats")["total_commands_processed"]) < commands + 100_000:
                time.sleep(0.02)
            before, peak, longest, command = server.resident_bytes(), 0, 0, "bgsave"
            for turn in range(1 << 30):
                begun = time.perf_counter_ns()
                client.run(command)
                longest, command = max(longest, time.perf_counter_ns() - begun), "ping"
                if turn % 50 == 0:
                    peak = max(peak, server.resident_bytes() + copied_bytes(server))
                    if turn > 0 and not is_saving(client):
                        break
                time.sleep(0.0005)
            if writers.poll() is not None:
                raise SystemExit("the load has stopped")
            return Cost(longest, before, max(peak - before, 1))
        finally:
            writers.kill()


def copied_bytes(server: Server) -> int:
    """The pages that a child no longer shares with the server, as Valkey has last measured them."""
    with Connection(server.port) as client:
        return int(info(client, "persistence").get("current_cow_size", 0))
