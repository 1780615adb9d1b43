"""`eddyline kv` beside Valkey: saving and loading 5 million values of 100 B, and what a snapshot costs clients who write."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.closed_loop import Load, arguments_for
from harness.field import EPOLL, LOAD_CPU, Field, on_load_cpu, program, started, without
from harness.race import Result, Rows, is_wanted, race, settings
from harness.setup import TOOLS
from replicas import info
from resp import Connection, encode
from servers import Server

from .replication import SYNCED_KEYS, store_random_values

MEMBERS = 1_000_000
# In these commands `#` stands for a number of seven digits.
ADDITIONS = ["HSET hash field:# value", "ZADD rank # member:#", "SADD members member:#", "LPUSH queue element"]
CHANGES = ["HSET hash field:# other", "ZADD rank 1# member:#", "SREM members member:#", "SADD members member:#",
           "LPUSH queue element", "RPOP queue"]
FILL = """
    for number = ARGV[1], ARGV[1] + 99999 do
        local words = {}
        for at = 2, #ARGV do words[at - 1] = ARGV[at]:gsub('#', string.format('%07d', number)) end
        redis.call(unpack(words))
    end"""


def contenders(folder: str) -> Field:
    line = f"--bind 127.0.0.1 --port {{port}} --save '' --dir {folder} --dbfilename"
    return without(program(f"kv {line} ours.rdb"), EPOLL) | {
        "Valkey": f"valkey-server {line} valkey.rdb",
        "Valkey, no compression": f"valkey-server {line} plain.rdb --rdbcompression no",
    }


def snapshots() -> Rows:
    # The system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=TOOLS) as folder:
        yield from strings(contenders(folder))
    with tempfile.TemporaryDirectory(dir=TOOLS) as folder:
        yield from large_collections(without(contenders(folder), "Valkey, no compression"))


def strings(field: Field) -> Rows:
    saving, loading, writes = "Saving 5 million values of 100 B: CPU", "Loading them: time to the first reply", "pipelined SET"
    if any(map(is_wanted, (saving, loading, writes))):
        with started(field) as servers:
            for server in servers.values():
                store_random_values(server)
                saving_cpu(server)
            yield from race(saving, servers, saving_cpu)
        yield from race(loading, field, loading_time)
    if is_wanted(writes):
        template = encode(["SET", "key:#######", "x" * 100]).replace(b"#######", b"%07d")
        sets = Load([template % key for key in spread(SYNCED_KEYS)], depth=32, connections=16)
        with started(without(field, "Valkey, no compression")) as servers:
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
    with started({"server": line}) as servers:
        await_keys(servers["server"])
        return time.perf_counter_ns() - begun


def await_keys(server: Server) -> None:
    with Connection(server.port) as client:
        while (reply := client.pipeline([["dbsize"]])[0])[0] == "-":
            time.sleep(0.005)
        if reply[1] != b"%d" % SYNCED_KEYS:
            raise SystemExit("keys are missing")


def large_collections(field: Field) -> Rows:
    writes = "writes to four collections of a million members"
    if is_wanted(writes):
        with started(field) as servers:
            for server in servers.values():
                with Connection(server.port) as client:
                    for first in range(0, MEMBERS, 100_000):
                        client.pipeline(["eval", FILL, "0", str(first), *line.split()] for line in ADDITIONS)
            template = b"".join(encode(line.replace("#", "#######").split()) for line in CHANGES)
            requests = [template.replace(b"#######", b"%07d" % number) for number in spread(MEMBERS)]
            yield from under_writes(writes, servers, Load(requests, depth=8, connections=16))


@dataclass
class Cost:
    longest_wait_ns: float
    resident_bytes: float
    added_bytes: float


def under_writes(name: str, servers: dict[str, Server], writes: Load) -> Rows:
    with tempfile.TemporaryDirectory() as folder, on_load_cpu():
        arguments = arguments_for(writes, Path(folder))
        costs = {name: [cost_of_snapshot(server, arguments) for _ in range(settings.rounds)] for name, server in servers.items()}
    yield Result(f"The longest wait in a snapshot under {name}", {name: [it.longest_wait_ns for it in own] for name, own in costs.items()})
    yield Result("The memory that it adds", {name: [it.added_bytes for it in own] for name, own in costs.items()}, "B")
    yield Result("The memory before it", {name: [it.resident_bytes for it in own] for name, own in costs.items()}, "B")


def cost_of_snapshot(server: Server, arguments: list[object]) -> Cost:
    words = [*LOAD_CPU, *map(str, [TOOLS / "load", server.port, *arguments, "--pid", server.pid, "--seconds", 600])]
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
