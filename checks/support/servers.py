"""Starts a server for a check or a benchmark, and reads what it costs."""

import contextlib
import re
import shlex
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass
class Server:
    port: int
    process: subprocess.Popen[bytes]

    @property
    def pid(self) -> int:
        return self.process.pid

    def cpu_ns(self) -> int:
        """User and kernel time, over the threads that are alive."""
        return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{self.pid}/task").glob("*/schedstat"))

    def resident_bytes(self, field: Literal["VmRSS", "RssAnon", "VmHWM"] = "VmRSS") -> int:
        """All of them, those that belong to no file, or the peak."""
        return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) * 1024


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(words: Sequence[str], port: int, stderr: int | None = None) -> Iterator[Server]:
    """Runs a command from when it listens on `port` until the block ends."""
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=stderr) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            else:
                raise SystemExit(f"did not start: {shlex.join(words)[:300]}")
            yield Server(port, process)
        finally:
            process.kill()
