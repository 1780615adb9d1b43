"""Takes data of every type and encoding to one other server and back, and checks that it comes back the same."""

import argparse
import contextlib
import random
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from contents import contents, difference
from resp import Command, Connection
from servers import free_port, serving

COMMANDS = Path("crates/eddyline-kv/tests/files/commands.txt")
# Each section of the commands, with the first version of Redis that has them, and the first that reads them from our files.
SECTIONS = {"base": (5.0, 5.0), "functions": (7.0, 7.0), "streams": (5.0, 7.2), "counters": (7.0, 7.2), "activity": (7.2, 7.2),
            "fields": (7.4, 7.4)}


@dataclass
class Running:
    port: int
    client: Connection
    file: Path

    def saved(self) -> Path:
        self.client.run("save")
        return self.file


@contextlib.contextmanager
def running(words: list[str], file: Path | None = None) -> Iterator[Running]:
    """A server with a folder of its own, once it has loaded a copy of `file`."""
    with tempfile.TemporaryDirectory() as folder:
        port, own = free_port(), Path(folder, "dump.rdb")
        if file:
            shutil.copy(file, own)
        with serving([*words, "--bind", "127.0.0.1", "--port", str(port), "--dir", folder, "--save", ""], port), Connection(port) as client:
            while client.pipeline([["dbsize"]])[0][0] == "-":
                pass
            yield Running(port, client, own)


def listed_commands(sections: list[str]) -> Iterator[Command]:
    for name, lines in re.findall(r"^\[(\w+)\]\n([^[]*)", COMMANDS.read_text(), re.MULTILINE):
        for line in filter(None, lines.splitlines()) if name in sections else []:
            yield [word.strip('"').encode().decode("unicode_escape") for word in re.findall(r'"[^"]*"|\S+', line)]


def large_commands(sections: list[str]) -> Iterator[Command]:
    """Values on both sides of each size at which an encoding changes, and values that are saved in slices."""
    rng = random.Random(0)
    for size in (63, 64, 253, 254, 4095, 4096, *range(16376, 16386), 70_000, 2_097_146):
        text = rng.randbytes(size).decode("latin-1")
        yield from [["set", f"random-{size}", text], ["set", f"repeated-{size}", "ab" * size], ["rpush", "sizes", text, "after"]]
        if "streams" in sections:
            yield ["xadd", "sized-entries", f"{size}-0", "text", text]
    names = [f"member-{number}" for number in range(5000)]
    pairs = [word for number, name in enumerate(names) for word in (str(number), name)]
    yield from [["rpush", "big-list", *names], ["sadd", "big-set", *names], ["zadd", "big-ranking", *pairs], ["hset", "big-hash", *pairs]]
    if "streams" in sections:
        yield from (["xadd", "big-stream", f"{number // 3 + 1}-{number}", name, "x" * 20] for number, name in enumerate(names))
        yield ["xadd", "wide-entry", "1-1", *pairs * 7]
    if "fields" in sections:
        yield ["hpexpireat", "big-hash", "4102444800000", "fields", "2", "7", "4000"]


def fill(server: Running, sections: list[str]) -> None:
    for command in [*listed_commands(sections), *large_commands(sections)]:
        server.client.run(*command)


def move_keys(source: Running, target: Running) -> None:
    """Half go by MIGRATE, and half by DUMP and RESTORE. Deadlines are set again, since MIGRATE shifts them a little."""
    for db in ("15", "0"):
        source.client.run("select", db)
        target.client.run("select", db)
        keys = sorted(key.decode("latin-1") for _, key in source.client.run("keys", "*")[1])
        for key in keys[1::2]:
            payload = source.client.run("dump", key)[1].decode("latin-1")
            target.client.run("restore", key, str(max(0, int(source.client.run("pttl", key)[1]))), payload)
        source.client.run("migrate", "127.0.0.1", str(target.port), "", db, "60000", "keys", *keys[::2])
    for command in listed_commands(["base"]):
        if command[0] == "pexpireat":
            if int(target.client.run("ttl", command[1])[1]) < 10**9:
                raise SystemExit(f"{command[1]} lost its deadline")
            target.client.run(*command)


def require_same(way: str, original: Running, copy: Running, has_libraries: bool = True) -> None:
    expected, found = (contents(server.port, has_field_deadlines=True) for server in (original, copy))
    if problem := difference(expected, found if has_libraries else found | {"libraries": expected["libraries"]}):
        raise SystemExit(f"{way}: {problem}")


def from_peer(ours: list[str], theirs: list[str], sections: list[str]) -> None:
    with running(ours) as original, running(theirs) as peer:
        fill(original, sections)
        fill(peer, sections)
        with running(ours, peer.saved()) as copy:
            require_same("its file", original, copy)
        with running(ours) as copy:
            move_keys(peer, copy)
            require_same("its payloads", original, copy, has_libraries=False)


def through_peer(ours: list[str], theirs: list[str], checker: str, sections: list[str], is_recent: bool) -> str:
    """Returns the version of the file that the peer was given."""
    with running(ours) as original:
        fill(original, sections)
        if is_recent:
            # It encodes these sizes in another way than Redis 7.2, and cannot read them from that server either.
            original.client.run("xdel", "sized-entries", "16378-0", "2097146-0")
        for policy in ("allkeys-lru", "allkeys-lfu", "noeviction"):
            original.client.run("config", "set", "maxmemory-policy", policy)
            subprocess.run([checker, original.saved()], check=True, stdout=subprocess.DEVNULL)
        with running(theirs, original.file) as peer, running(ours, peer.saved()) as copy:
            require_same("our file", original, copy)
        with running(ours, original.file) as source, running(theirs) as peer:
            move_keys(source, peer)
            with running(ours, peer.saved()) as copy:
                require_same("our payloads", original, copy, has_libraries=False)
        return original.file.read_bytes()[:9].decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", type=shlex.split, help="the command that starts the server under test")
    parser.add_argument("theirs", help="Redis or Valkey")
    parser.add_argument("checker", help="its program that checks a file")
    args = parser.parse_args()
    name, release = re.findall(r"(\w+) server v=(\d+\.\d+)", subprocess.check_output([args.theirs, "--version"], text=True))[0]
    written = [section for section, (since, _) in SECTIONS.items() if float(release) >= since]
    # Valkey has its own format for deadlines on fields, and refuses that of Redis.
    read = [section for section, (_, since) in SECTIONS.items() if float(release) >= since and (name, section) != ("Valkey", "fields")]
    theirs = [args.theirs, "--sanitize-dump-payload", "yes"]
    from_peer(args.ours, theirs, written)
    version = through_peer(args.ours, theirs, args.checker, read, is_recent=float(release) >= 8)
    print(f"{name} {release}: both ways agree; it was given {version}")


if __name__ == "__main__":
    main()
