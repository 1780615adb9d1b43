"""Replicates between our server and Redis or Valkey, each way, under seeded random commands, and compares the data."""

import argparse
import contextlib
import random
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import grammar
import stream_grammar
from contents import as_redis_logs, contents, difference
from differential import with_preparation
from replicas import catch_up, follow, info
from resp import Connection
from servers import free_port, serving

LIBRARY = "#!lua name=copied\nredis.register_function('one', function() return 1 end)"


@dataclass
class Node:
    name: str
    port: int
    client: Connection
    folder: Path

    def syncs(self) -> tuple[int, int]:
        """How many full syncs and partial resyncs it has served."""
        stats = info(self.client, "stats")
        return int(stats["sync_full"]), int(stats["sync_partial_ok"])


@contextlib.contextmanager
def node(program: list[str], *settings: str) -> Iterator[Node]:
    with tempfile.TemporaryDirectory() as folder:
        port = free_port()
        # With no pings, a primary that is being replaced does not get ahead of the replica that has been promoted.
        fixed = ["--save", "", "--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "3600"]
        line = [*program, "--bind", "127.0.0.1", "--port", str(port), "--dir", folder, "--logfile", "log", *fixed]
        with serving([*line, *settings], port), Connection(port) as client:
            try:
                yield Node(Path(program[0]).name, port, client, Path(folder))
            except BaseException:
                print(f"the log of {program[0]}:", *Path(folder, "log").read_text().splitlines()[-8:], sep="\n  ")
                raise


class Workload:
    def __init__(self, seed: int, has_field_deadlines: bool, is_exact: bool = True, has_redis_8: bool = False) -> None:
        self.is_exact = is_exact
        self.rng, self.step, self.has_field_deadlines = random.Random(seed), 0, has_field_deadlines
        self.templates = grammar.TEMPLATES + stream_grammar.TEMPLATES + grammar.FIELD_TEMPLATES * has_field_deadlines
        self.templates += grammar.REDIS_8_TEMPLATES * 3 * has_redis_8

    def write(self, primary: Node, batches: int = 10) -> None:
        for _ in range(batches):
            commands = [grammar.command(self.rng, self.templates, self.step + step) for step in range(50)]
            primary.client.pipeline(part for command in commands for part in with_preparation(command))
            self.step += len(commands)

    def compare(self, when: str, primary: Node, *replicas: Node) -> None:
        for replica in replicas:
            catch_up(replica.client, primary.client)
            found = (contents(server.port, self.has_field_deadlines) for server in (primary, replica))
            if shown := difference(*(found if self.is_exact else map(as_redis_logs, found))):
                raise SystemExit(f"{when}, {primary.name} and its replica {replica.name} differ in {shown}")


def expect(found: object, expected: object, what: str) -> None:
    if found != expected:
        raise SystemExit(f"{what}: {found!r}, where {expected!r} was expected")


def migrate(first: Node, second: Node, third: Node, load: Workload) -> None:
    """Moves the data from the first server to the second while it is in use. The third follows the second throughout."""
    first.client.run("function", "load", LIBRARY)
    load.write(first)
    follow(second.client, first.port)
    load.compare("after a full sync", first, second)
    follow(third.client, second.port)
    for _ in range(8):
        load.write(first, 4)
        load.compare("in the stream", first, second, third)
    first.client.run("set", "awaited", "1")
    expect(first.client.run("wait", "1", "0"), (":", b"1"), "WAIT")

    first.client.run("client", "kill", "type", "replica")
    load.write(first)
    load.compare("after a partial resync", first, second, third)
    expect(first.syncs(), (1, 1), "the syncs of the first primary")

    second.client.run("replicaof", "no", "one")
    follow(first.client, second.port)
    load.write(second)
    load.compare("after a promotion", second, first, third)
    expect(second.syncs(), (1, 2), "the syncs of the second primary")
    for server in (first, second, third):
        expect(info(server.client, "stats")["unexpected_error_replies"], "0", f"errors at {server.name}")


def download(ours: list[str], theirs: list[str], load: Workload) -> None:
    """`redis-cli --rdb` fetches a file that the other server starts from."""
    with node(ours) as source:
        load.write(source)
        client = theirs[0].replace("-server", "-cli")
        subprocess.run([client, "-p", str(source.port), "--rdb", source.folder / "fetched.rdb"], check=True, capture_output=True)
        with node(theirs, "--dir", str(source.folder), "--dbfilename", "fetched.rdb") as copy:
            found = (contents(server.port, load.has_field_deadlines) for server in (source, copy))
            expect(difference(*found), None, "the difference after --rdb")


def copy_field_deadline(ours: list[str], theirs: list[str]) -> None:
    """Valkey has deadlines on fields too, in a format of its own, which it sends only to a replica that asks for it."""
    with node(theirs) as source, node(ours) as copy:
        source.client.run("hset", "hash", "field", "value")
        [(marker, _)] = source.client.pipeline([["hpexpireat", "hash", "9000000000000", "fields", "1", "field"]])
        if marker != "-":
            follow(copy.client, source.port)
            expect(difference(contents(source.port, True), contents(copy.port, True)), None, "the difference in a deadline")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", type=shlex.split, help="the command that starts the server under test")
    parser.add_argument("theirs", type=shlex.split, help="the command that starts Redis or Valkey")
    parser.add_argument("--field-deadlines", action="store_true", help="let the fields of hashes expire too")
    parser.add_argument("--redis-8", action="store_true", help="also send the writes of Redis 8 and Valkey 9")
    parser.add_argument("--seeds", type=int, default=4)
    args = parser.parse_args()
    ours, theirs = args.ours, args.theirs
    for seed in range(args.seeds):
        # Seeds take turns at the ways in which Redis sends and loads a snapshot.
        transfer = ["--repl-diskless-sync", ["no", "yes"][seed % 2], "--repl-diskless-load", ["disabled", "swapdb"][seed // 2 % 2]]
        for programs in ([theirs, ours, theirs], [ours, theirs, ours], [ours, ours, ours]):
            with contextlib.ExitStack() as stack:
                nodes = [stack.enter_context(node(program, *transfer)) for program in programs]
                migrate(*nodes, Workload(seed, args.field_deadlines, is_exact=theirs not in programs, has_redis_8=args.redis_8))
    download(ours, theirs, Workload(0, args.field_deadlines))
    copy_field_deadline(ours, theirs)
    print(f"{args.seeds} seeds agree, each way")


if __name__ == "__main__":
    main()
