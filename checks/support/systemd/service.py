"""Installs the files of packaging/ in a scratch folder, and starts, reloads and stops a unit there as systemd would."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from sandbox import NOBODY, Sandbox, Unit

PACKAGING = Path("packaging").resolve()
PATIENCE_SECONDS = 60
FOLDERS = {"Configuration": "etc", "State": "var/lib", "Logs": "var/log", "Runtime": "run"}


class Service:
    """The unit `name`, with every path of its own moved below `root`."""

    def __init__(self, root: Path, name: str, driver: str) -> None:
        self.root, self.file = root, root / f"{name}.service"
        self.file.write_text(self.packaged(self.file.name))
        self.unit = Unit(self.file.read_text())
        self.environment = {"PATH": "/usr/bin:/bin", "EDDYLINE_DRIVER": driver}
        for kind, parent in FOLDERS.items():
            folder = root / parent / self.unit.words(f"{kind}Directory")[0]
            folder.mkdir(parents=True)
            if kind != "Configuration" or str(folder) in self.unit.words("ReadWritePaths"):
                os.chown(folder, NOBODY, NOBODY)

    def packaged(self, name: str) -> str:
        return re.sub(r"/(usr/local|etc|var|srv)/", rf"{self.root}\g<0>", (PACKAGING / name).read_text())

    def spawn(self, words: list[str], **variables: str) -> subprocess.Popen[bytes]:
        folder = [*self.unit.words("WorkingDirectory"), "/"][0]
        return subprocess.Popen(
            words,
            cwd=folder,
            env=self.environment | variables,
            preexec_fn=Sandbox(self.unit),  # noqa: PLW1509 (this check has no threads)
            stdout=subprocess.DEVNULL,
        )

    @contextlib.contextmanager
    def running(self, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
        """From when the program says that it is ready. At the end it must obey SIGTERM."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            address = self.root / f"notify-{manager.fileno()}"
            address.unlink(missing_ok=True)
            manager.bind(str(address))
            address.chmod(0o666)
            manager.settimeout(PATIENCE_SECONDS)
            process = self.spawn([*self.unit.words("ExecStart"), *flags], NOTIFY_SOCKET=str(address))
            try:
                assert manager.recv(100).strip() == b"READY=1"
                yield process
                process.terminate()
                assert process.wait(PATIENCE_SECONDS) == 0
            finally:
                process.kill()
                if process.wait() != 0:
                    print(f"the program ended with {process.returncode}; -31 is a call that the filter refuses")

    def reload(self, process: subprocess.Popen[bytes]) -> bool:
        lines = self.unit.values("ExecReload")
        return all(self.spawn(line.replace("$MAINPID", str(process.pid)).split()).wait() == 0 for line in lines)


@contextlib.contextmanager
def installed(program: str, name: str, driver: str) -> Iterator[Service]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        root.chmod(0o755)
        (root / "usr/local/bin").mkdir(parents=True)
        shutil.copy(program, root / "usr/local/bin/eddyline")
        yield Service(root, name, driver)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
