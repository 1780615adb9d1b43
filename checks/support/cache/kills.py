"""Kills the cache with SIGKILL again and again, while clients write and it rewrites and saves.

Each client counts up in transactions. After each restart, every count must be whole, and at least what was confirmed.
"""

import argparse
import contextlib
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from resp import Command, Connection
from servers import free_port, serving

LOG = ["--appendonly", "yes", "--auto-aof-rewrite-min-size", "100kb", "--appendfsync"]
# For each mode, its settings and the command whose success confirms the writes before it.
MODES: dict[str, tuple[list[str], Command]] = {
    "always": ([*LOG, "always"], ["ping"]),
    "always, with I/O threads": ([*LOG, "always", "--io-threads", "3"], ["ping"]),
    "everysec": ([*LOG, "everysec"], ["ping"]),
    "snapshots": (["--save", "1 1"], ["save"]),
}
CHECKERS = {"redis-check-aof": "appendonlydir/appendonly.aof.manifest", "redis-check-rdb": "dump.rdb"}
CLIENTS, KEPT = 4, 200


@dataclass
class Counter:
    name: str
    sent: int = 0
    confirmed: int = 0

    def entry(self, count: int) -> str:
        return f"{count}:".ljust(count % 7 * 150, "x")

    def transaction(self, count: int) -> list[Command]:
        history = f"{self.name}:history"
        writes = [["rpush", history, self.entry(count)], ["ltrim", history, str(-KEPT), "-1"], ["incr", self.name]]
        return [["multi"], *writes, ["exec"]]

    def write_until_killed(self, port: int, confirmation: Command) -> None:
        with contextlib.suppress(ConnectionError), Connection(port) as client:
            while True:
                counts = range(self.sent + 1, self.sent + random.randint(2, 10))
                self.sent = counts[-1]
                chore = [random.choice([["bgrewriteaof"], ["bgsave"]])] if random.random() < 0.05 else []
                writes = [command for count in counts for command in self.transaction(count)]
                reply = client.pipeline([*chore, *writes, confirmation])[-1]
                if reply[0] == "+":
                    self.confirmed = self.sent

    def verify(self, client: Connection) -> None:
        count = int(client.run("get", self.name)[1] or 0)
        history = [entry.decode() for _, entry in client.run("lrange", f"{self.name}:history", "0", "-1")[1]]
        if not self.confirmed <= count <= self.sent:
            raise SystemExit(f"{self} has come back as {count}")
        if history != [self.entry(number) for number in range(max(1, count - KEPT + 1), count + 1)]:
            raise SystemExit(f"the history of {self} is not that of its count, {count}")
        self.sent = self.confirmed = count


def check_files(folder: Path) -> None:
    """Runs Redis's own checkers, which must find nothing to mend."""
    for checker, path in CHECKERS.items():
        if (folder / path).exists():
            result = subprocess.run([checker, folder / path], capture_output=True, text=True, check=False)
            if result.returncode != 0:
                raise SystemExit(f"{checker} refuses {path}:\n{result.stdout}")


def kill_repeatedly(program: str, mode: str, kills: int) -> None:
    settings, confirmation = MODES[mode]
    counters, interrupted = [Counter(f"counter{number}") for number in range(CLIENTS)], 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CLIENTS) as pool:
        for kill in range(kills + 1):
            port = free_port()
            words = [program, "kv", "--port", str(port), "--dir", folder, "--loglevel", "nothing", *settings]
            with serving(words, port), Connection(port) as client:
                for counter in counters:
                    counter.verify(client)
                if kill % 10 == 0:
                    check_files(Path(folder))
                writers = [pool.submit(counter.write_until_killed, port, confirmation) for counter in counters]
                time.sleep(random.uniform(0.01, 0.15) if kill < kills else 0)
            for writer in writers:
                writer.result()
            interrupted += any(Path(folder).rglob("temp-*"))
    kept = sum(counter.confirmed for counter in counters)
    print(f"{mode}: {kills} kills, {interrupted} in a save or a rewrite; {kept} transactions kept")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("kills", type=int)
    args = parser.parse_args()
    for mode in MODES:
        kill_repeatedly(args.program, mode, args.kills // len(MODES))


if __name__ == "__main__":
    main()
