"""`eddyline kv` beside Valkey and Redis, on a million keys and a thousand subscribers."""

import contextlib
import random

from harness.field import BOTH_CPUS, URING, Field, Servers, floor, on_load_cpu, program, started
from harness.loads import Load, get, races, races_on
from harness.race import Rows, race, scaled
from harness.web import make_site
from resp import Connection, encode
from servers import Server

SETTINGS = "--bind 127.0.0.1 --port {port} --save '' --appendonly no --tcp-backlog 4096"
OURS = program("kv --port {port} --save ''")
PEERS = {"Valkey": f"valkey-server {SETTINGS}", "Redis": f"redis-server {SETTINGS}"}
KEYS, SUBSCRIBERS = 1 << 20, 1000


def for_every_key(command: str, *rest: str) -> list[bytes]:
    template = encode([command, "key:0000000", *rest]).replace(b"0000000", b"%07d")
    return [template % key for key in random.Random(command).sample(range(scaled(KEYS)), scaled(KEYS))]


def cache() -> Rows:
    """`eddyline kv` beside Valkey and Redis, with a million keys of 11 bytes and values of 32, in random order."""
    gets, sets = for_every_key("GET"), for_every_key("SET", "x" * 32)
    with started(OURS | PEERS) as servers, started(floor(len(gets[0]), 39)) as floors:
        stored = {name: fill(server, sets) for name, server in servers.items()}
        yield from races_on(
            servers | floors, {"GET, one at a time": Load(gets), "GET, 32 at a time": Load(gets, depth=32)}
        )
        yield from races_on(servers, {"SET, 32 at a time": Load(sets, depth=32)})
        yield from race("Memory for each key", stored, float, unit="B", rounds=1)
        yield from sketches(servers)
        yield from publishing(servers)
    case = "SET, 32 at a time, 2 I/O threads"
    threaded = {name: f"{line} --io-threads 2" for name, line in (OURS | PEERS).items()}
    yield from races(threaded, {case: Load(sets, depth=32)}, BOTH_CPUS)


def fill(server: Server, sets: list[bytes]) -> float:
    """Stores every key, and returns the growth in resident bytes for each."""
    before, client = server.resident_bytes(), Connection(server.port)
    for start in range(0, len(sets), 1024):
        client.socket.sendall(b"".join(sets[start : start + 1024]))
        if client.replies.read(5 * 1024) != b"+OK\r\n" * 1024:
            raise SystemExit("a SET was refused")
    return (server.resident_bytes() - before) / len(sets)


def sketches(servers: Servers) -> Rows:
    """Every element has been added before, since the load tool needs all replies to be the same."""
    for name, keys in {"one dense sketch": 1, "1,000 sparse sketches": 1000}.items():
        commands = [
            ["PFADD", f"sketch:{keys:04}:{number % keys:04}", f"{number:012}"] for number in range(scaled(256_000))
        ]
        for server in servers.values():
            with Connection(server.port) as client:
                for start in range(0, len(commands), 1000):
                    client.pipeline(commands[start : start + 1000])
        yield from races_on(servers, {f"PFADD to {name}, 16 at a time": Load([*map(encode, commands)], depth=16)})


def publishing(servers: Servers) -> Rows:
    cases = {"64 B": (64, 1, 20), "64 B, 32 at a time": (64, 32, 10), "16 KiB": (16384, 1, 5)}
    for name, (size, depth, times) in cases.items():
        with on_load_cpu():
            case = f"A delivery to one of 1,000 subscribers, {name}"
            yield from race(case, servers, lambda server: publish(server, "m" * size, depth, scaled(times)))


def publish(server: Server, message: str, depth: int, times: int) -> float:
    with contextlib.ExitStack() as stack:
        publisher, *subscribers = [stack.enter_context(Connection(server.port)) for _ in range(SUBSCRIBERS + 1)]
        channel = f"news-{random.getrandbits(32):08x}"
        for subscriber in subscribers:
            subscriber.run("subscribe", channel)
        due, before = len(encode(("message", channel, message))) * depth, server.cpu_ns()
        for _ in range(times):
            publisher.pipeline([("publish", channel, message)] * depth)
            for subscriber in subscribers:
                subscriber.replies.read(due)
        return (server.cpu_ns() - before) / (times * depth * SUBSCRIBERS)


def metrics() -> Rows:
    """Both programs on io_uring with the admin listener on, beside themselves with it off."""

    def on_and_off(arguments: str) -> Field:
        line = program(arguments)[URING]
        return {URING: f"{line} --admin 127.0.0.1:0", "io_uring without": line}

    make_site({"file": b"x" * 100})
    sets, files = Load([encode(["SET", "key", "value"])], depth=32), Load([get("/file")], depth=16)
    yield from races(on_and_off("kv --port {port} --save ''"), {"SET, 32 at a time": sets})
    yield from races(on_and_off("serve www --listen {port}"), {"A file of 100 B, 16 pipelined": files})
