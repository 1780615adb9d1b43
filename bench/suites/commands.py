"""The cache under redis-benchmark: each kind of command, and its memory when full."""

import time

from harness.field import Servers, load, started, without
from harness.race import Rows, race, scaled
from harness.setup import SOURCES
from resp import Connection
from servers import Server

from .cache import OURS, PEERS

FIELD = OURS | PEERS
ROUNDS, RANDOM = 3, "__rand_int__"
# What each type is filled with, and what is then timed. K stands for the key and M for a member.
COLLECTIONS = {
    "rpush K M": ["lrange K 0 99", "lpush K M", "lpop K", "rpush K M", "rpop K"],
    "hset K M xxx": ["hset K M yyy", "hget K M", "hincrby K count 1"],
    "sadd K M": ["sadd K M", "sismember K M", "spop K"],
    "zadd K 0 M": [f"zadd K {RANDOM} M", "zscore K M", "zrank K M", "zrange K 0 9", "zpopmin K"],
}
# Commands that read a whole value: what fills it, how many times that runs, and what is then timed.
WHOLE_VALUES = {
    "LREM, 1,000 elements": ("'rpush', 'a', n(i)", 1000, f"lrem a 1 {RANDOM}"),
    "BITCOUNT, 64 KiB": ("'setbit', 'a', i * 512, 1", 1024, "bitcount a"),
    "SDIFF, 1,000 members": ("'sadd', i < 1000 and 'a' or 'b', 'm' .. (i * 7) % 1100", 2000, "sdiff a b"),
    "ZDIFF, 1,000 members": ("'zadd', i < 1000 and 'a' or 'b', i, 'm' .. (i * 7) % 1100", 2000, "zdiff 2 a b"),
}
RATE_LIMITER = "return(redis.call('incr',KEYS[1]))"


def run(server: Server, *command: str) -> bytes:
    with Connection(server.port) as client:
        return client.run(*command)[1]


def benchmark(server: Server, requests: int, flags: str) -> float:
    requests, before = scaled(requests), server.cpu_ns()
    load("redis-benchmark", "-q", "-p", server.port, "-n", requests, *flags.split())
    return (server.cpu_ns() - before) / requests


def fill(server: Server, count: int, command: str) -> None:
    """Runs a command for each number below `count`. In it, `i` is the number, and `n(i)` is twelve digits."""
    loop = f"for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do redis.call({command}) end"
    script = f"local function n(i) return string.format('%012d', i) end {loop}"
    for start in range(0, count, 50_000):
        run(server, "eval", script, "0", str(start), str(min(count, start + 50_000) - 1))


def commands() -> Rows:
    """Each kind of command under redis-benchmark. These are medians of three short rounds, so a lead within about 10% of 1
    is a tie."""
    with started(FIELD) as servers:
        yield from strings(servers)
        yield from sketches_and_places(servers)
        yield from jobs(servers)
        for members, label in {10: "10 members", 1_000_000: "a million members"}.items():
            yield from collections(servers, members, label)
        yield from whole_values(servers)
        yield from streams(servers)


def both_depths(servers: Servers, case: str, flags: str, requests: int = 48_000) -> Rows:
    for label, depth, count in [("16 pipelined", 16, requests), ("one at a time", 1, min(requests // 2, 5000))]:
        yield from race(
            f"{case}, {label}", servers, lambda server: benchmark(server, count, f"-P {depth} {flags}"), rounds=ROUNDS
        )


def strings(servers: Servers) -> Rows:
    for test in ["set", "get", "incr", "mset"]:
        yield from both_depths(servers, f"{test.upper()}, 3 B", f"-r 100000 -t {test}")
    for server in servers.values():
        digest = run(server, "script", "load", RATE_LIMITER).decode()
    yield from both_depths(servers, "EVALSHA of an INCR", f"-r 100000 evalsha {digest} 1 counter:{RANDOM}")
    for test in ["set", "get", "mset", "hset", "lpush", "lpop"]:
        yield from both_depths(
            servers, f"{test.upper()}, 16 KiB", f"-r 1000 -d 16384 -t {test}", 1600 if test == "mset" else 4000
        )
    for test in ["set", "get"]:
        yield from both_depths(servers, f"{test.upper()}, 1 MiB", f"-c 8 -r 20 -d {1 << 20} -t {test}", 256)


def sketches_and_places(servers: Servers) -> Rows:
    # A million places, evenly spread over a square degree, so that about 33 lie within 300 m of each.
    place = "12 + i * 0.7548776662 % 1, 41 + i * 0.5698402910 % 1"
    for server in servers.values():
        run(server, "flushall", "sync")
        fill(server, scaled(1_000_000), f"'geoadd', 'places', {place}, n(i)")
        fill(server, scaled(200_000), "'pfadd', 'dense', i")
    yield from both_depths(servers, "PFADD, one dense sketch", f"-r 100000000 pfadd dense {RANDOM}")
    yield from both_depths(servers, "PFADD, 1,000 sparse sketches", f"-r 1000 pfadd sparse:{RANDOM} {RANDOM}")
    search = f"-r {scaled(1_000_000)} geosearch places frommember {RANDOM} byradius 300 m"
    yield from both_depths(servers, "GEOSEARCH, 33 of a million", search, 8000)
    yield from both_depths(servers, "GEOSEARCH, the nearest 10 with distances", f"{search} count 10 withdist", 8000)


def jobs(servers: Servers) -> Rows:
    count = scaled(3000)

    def cost(server: Server) -> float:
        run(server, "flushall", "sync")
        before = server.cpu_ns()
        load("node", SOURCES / "peers/bullmq.js", server.port, count)
        return (server.cpu_ns() - before) / count

    yield from race("A BullMQ job, from added to done", servers, cost, rounds=ROUNDS)


def collections(servers: Servers, members: int, label: str) -> Rows:
    keys = 1_000_000 // members
    key, member = (f"k{RANDOM}", f"element:{5:012}") if keys > 1 else (f"k{0:012}", f"element:{RANDOM}")
    words = {"K": f"'k' .. n(i % {keys})", "M": f"'element:' .. n(math.floor(i / {keys}))"}
    for filler, timed in COLLECTIONS.items():
        for server in servers.values():
            run(server, "flushall", "sync")
            fill(server, scaled(1_000_000), ", ".join(words.get(word, repr(word)) for word in filler.split()))
        for command in timed:
            flags = f"-r {max(keys, members)} {command.replace('K', key).replace('M', member)}"
            name = command.split()[0].upper()
            yield from both_depths(servers, f"{name}, {label}", flags, 8000 if name == "LRANGE" else 48_000)


def whole_values(servers: Servers) -> Rows:
    for case, (filler, count, command) in WHOLE_VALUES.items():
        for server in servers.values():
            run(server, "flushall", "sync")
            fill(server, count, filler)
        yield from both_depths(servers, case, f"-r 1000000 {command}", 3200)


def streams(servers: Servers) -> Rows:
    for server in servers.values():
        run(server, "flushall", "sync")
        run(server, "xgroup", "create", "s", "g", "0", "mkstream")
        fill(server, scaled(500_000), "'xadd', 's', '*', 'kind', 'click', 'user', i")
    for case, command in {
        "XREADGROUP of 1": "xreadgroup group g c count 1 streams s >",
        "XRANGE of 10": "xrange s - + count 10",
        "XADD": f"xadd s * kind click user {RANDOM}",
        "XADD with MAXLEN": f"xadd capped maxlen 1000 * kind click user {RANDOM}",
    }.items():
        yield from both_depths(servers, case, f"-r 1000000 {command}")


def memory() -> Rows:
    """Resident memory with `maxmemory 100mb`, as the size of the values changes."""

    def resident_mib(server: Server, size: int, requests: int) -> float:
        benchmark(server, requests, f"-c 4 -P 32 -r 2000000000 -d {size} -t set")
        time.sleep(1.2)
        return server.resident_bytes() / (1 << 20)

    limit = "--maxmemory 100mb --maxmemory-policy allkeys-lru"
    with started({name: f"{line} {limit}" for name, line in without(FIELD, "Redis").items()}) as servers:
        for size, requests in [(32, 2_000_000), (1000, 300_000), (16384, 30_000), (200, 1_000_000)]:
            case = f"Values of {size:,} B"
            yield from race(case, servers, lambda server: resident_mib(server, size, requests), unit="MiB", rounds=1)
