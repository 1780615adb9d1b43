"""Runs seeded random commands on one server, stops it, and compares what other servers then load from its files."""

import argparse
import contextlib
import random
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import grammar
import stream_grammar
from contents import contents, difference
from differential import BATCH, PACKING, with_preparation
from kills import check_files
from resp import Connection
from servers import Server, free_port, serving

LOG = ["--save", "", "--appendonly", "yes"]
# Only Redis can be told to write a base of commands.
LAYOUTS = {
    "append-only file": LOG,
    "base of commands": [*LOG, "--aof-use-rdb-preamble", "no"],
    "snapshot": ["--save", "900 1"],
}
LIBRARY = "#!lua name=kept\nredis.register_function('one', function() return 1 end)"


def await_quiet(client: Connection) -> None:
    while b"loading:1" in (info := client.run("info", "persistence")[1]) or b"in_progress:1" in info:
        time.sleep(0.01)


@contextlib.contextmanager
def started(command: list[str], folder: Path, settings: list[str]) -> Iterator[Server]:
    port = free_port()
    words = [*command, "--port", str(port), "--bind", "127.0.0.1", "--dir", str(folder), *settings]
    with serving([*words, "--loglevel", "nothing"], port) as server:
        try:
            with Connection(port) as client:
                await_quiet(client)
        except ConnectionError:
            raise SystemExit(f"{command[0]} has not loaded its files, and exits with {server.process.wait()}") from None
        yield server


def fill(port: int, seed: int, is_7_4: bool, rewrites: bool) -> None:
    rng = random.Random(seed)
    templates = stream_grammar.TEMPLATES + (grammar.FIELD_TEMPLATES if is_7_4 else grammar.TEMPLATES) * (seed % 5 != 4)
    with Connection(port) as client:
        client.run("function", "load", LIBRARY)
        for setting in PACKING * (seed % 2):
            client.run("config", "set", setting, "3")
        for batch in range(24):
            commands = [grammar.command(rng, templates, batch * BATCH + step) for step in range(BATCH)]
            prepared = [it for command in commands for it in with_preparation(command)]
            rewrite = [["bgrewriteaof"]] if rewrites and batch == 14 else []
            client.pipeline([["select", str(batch // 6 % 2)], *prepared, *rewrite])
        await_quiet(client)


def first_difference(
    writer: list[str], readers: list[list[str]], settings: list[str], seed: int, is_7_4: bool
) -> str | None:
    with tempfile.TemporaryDirectory() as root:
        written = Path(root, "written")
        written.mkdir()
        with started(writer, written, settings) as server:
            fill(server.port, seed, is_7_4, rewrites="--appendonly" in settings and seed % 3 > 0)
            expected = contents(server.port, is_7_4)
            server.process.terminate()
            server.process.wait()
        if writer == readers[0]:
            check_files(written)
        else:
            # Redis does not log all that it holds, such as a consumer that has read nothing.
            with started(writer, shutil.copytree(written, Path(root, "own")), settings) as server:
                expected = contents(server.port, is_7_4)
        for number, reader in enumerate(readers):
            with started(reader, shutil.copytree(written, Path(root, str(number))), settings) as server:
                if found := difference(expected, contents(server.port, is_7_4)):
                    return f"{reader[0]} loads another {found}"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("redis")
    parser.add_argument("--7.4", dest="is_7_4", action="store_true", help="give hash fields deadlines")
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    ours, redis, failures = [args.program, "kv"], [args.redis], 0
    cases = [(ours, [ours, redis], "append-only file"), (ours, [ours, redis], "snapshot")]
    for writer, readers, layout in cases + [(redis, [ours], "append-only file"), (redis, [ours], "base of commands")]:
        for seed in range(args.seeds):
            if found := first_difference(writer, readers, LAYOUTS[layout], seed, args.is_7_4):
                print(f"{layout} of {writer[0]}, seed {seed}: {found}")
                failures += 1
    print(f"{4 * args.seeds - failures} of {4 * args.seeds} restarts give the same data")
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
