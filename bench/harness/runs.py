"""Runs a suite so that its failure harms no other, and keeps its raw results."""

import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

from .race import Result, Row, Rows, settings
from .setup import HOME, RELEASE
from .web import make_certificate

RESULTS = HOME / "results"
MAX_SECONDS_A_ROUND, MIN_ROUNDS_ALLOWED_FOR = 90, 5

# Yields the rows of one table. It runs in an empty folder of its own, with a certificate.
Suite = Callable[[], Rows]


@dataclass
class Run:
    version: str
    rows: list[Row] = field(default_factory=list)
    is_complete: bool = False
    seconds: float = 0

    @property
    def has_failures(self) -> bool:
        return not self.is_complete or any(row.failed for row in self.rows if isinstance(row, Result))


def run(suite: Suite, on_row: Callable[[Run], None]) -> Run:
    """The suite has a process group, which is killed with all its servers when it ends or takes too long."""
    version = subprocess.check_output([RELEASE / "eddyline", "--version"], text=True).split()[-1]
    outcome, start = Run(version), time.monotonic()
    deadline = start + MAX_SECONDS_A_ROUND * max(settings.rounds, MIN_ROUNDS_ALLOWED_FOR)
    # The system's temporary folder may be in memory, and the cache's files belong on a disk.
    with tempfile.TemporaryDirectory(dir=HOME) as folder:
        rows, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=send_rows, args=(suite, folder, sender))
        child.start()
        sender.close()
        try:
            while rows.poll(max(deadline - time.monotonic(), 0)):
                outcome.rows.append(rows.recv())
                on_row(outcome)
            print("The suite took too long.")
        except EOFError:
            child.join()
            outcome.is_complete = child.exitcode == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.join()
    outcome.seconds = time.monotonic() - start
    return outcome


def send_rows(suite: Suite, folder: str, sender: Connection) -> None:
    os.setsid()
    os.chdir(folder)
    make_certificate()
    for row in suite():
        sender.send(row)


def path_of(name: str) -> Path:
    return RESULTS / f"{name}.json"


def save(name: str, outcome: Run) -> None:
    RESULTS.mkdir(exist_ok=True)
    path_of(name).write_text(json.dumps(asdict(outcome), indent=1))


def saved(name: str) -> Run | None:
    if not path_of(name).exists():
        return None
    fields = json.loads(path_of(name).read_text())
    return Run(**fields | {"rows": [Result(**row) if "rounds" in row else row for row in fields["rows"]]})
