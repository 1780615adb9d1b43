"""One recipe of the manual, set up in a folder of its own."""

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import time
from pathlib import Path

from servers import free_port

HERE = Path(__file__).resolve().parent
PAGE = HERE.parents[3] / "docs/programs/recipes.md"
PORTS = ("80", "443", "8080", "8000", "3001", "3002", "5173", "50051")
PATIENCE_SECONDS = 240


class Setting:
    """The manual's text is used as it stands, but on loopback, with free ports, and with the folder as /run/app."""

    def __init__(self, heading: str, folder: Path, stack: contextlib.ExitStack) -> None:
        self.folder, self.stack = folder, stack
        self.ports = {port: free_port() for port in PORTS}
        self.url = f"https://example.org:{self.ports['443']}"
        section = PAGE.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
        section = re.sub(rf"\b({'|'.join(PORTS)})\b", lambda port: str(self.ports[port[0]]), section)
        section = section.replace("0.0.0.0:", "127.0.0.1:").replace("/run/app", str(folder))
        self.blocks: dict[str, str] = dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL))
        self.commands = self.blocks["sh"].splitlines()
        (folder / "site.toml").write_text(self.blocks["toml"])
        names = "-subj /CN=example.org -addext subjectAltName=DNS:example.org,DNS:www.example.org"
        self.run(
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes {names} -keyout key.pem -out chain.pem"
        )

    def run(self, line: str, check: bool = True) -> str:
        done = subprocess.run(
            line, check=False, shell=True, cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        if check and done.returncode:
            raise SystemExit(f"{line} failed:\n{done.stdout}{done.stderr}")
        return done.stdout if check else done.stdout + done.stderr

    def start(self, line: str, address: str) -> subprocess.Popen[bytes]:
        """Starts a server and waits for it. `address` is one of the manual's ports, or the name of a Unix socket."""
        with (self.folder / "servers.log").open("a") as log:
            process = subprocess.Popen(
                f"exec env {line.removesuffix('&')}",
                shell=True,
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.stack.callback(stop, process)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.is_listening(address):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{line} did not start")
            time.sleep(0.1)
        return process

    def is_listening(self, address: str) -> bool:
        if address not in self.ports:
            return (self.folder / address).exists()
        with contextlib.suppress(OSError), socket.create_connection(("localhost", self.ports[address])):
            return True
        return False

    def serve(self, driver: str, port: str = "443") -> None:
        serve = f"{shlex.quote(os.environ['EDDYLINE'])} serve --config site.toml"
        self.run(f"{serve} --check")
        self.start(f"EDDYLINE_DRIVER={driver} {serve}", port)

    def curl(self, target: str, flags: str = "", show: str = "") -> str:
        """The body, or else what `show` asks for, as curl's --write-out does."""
        output = f"--output /dev/null --write-out '{show}'" if show else ""
        url = self.url + target if target.startswith("/") else target
        return self.run(
            f"curl -sS --noproxy '*' --connect-to ::127.0.0.1: --cacert chain.pem --path-as-is {output} {flags} '{url}'"
        )

    def browse(self, recipe: str, port: str = "443") -> None:
        self.run(f"node {shlex.quote(str(HERE / 'browser.js'))} {recipe} {self.ports[port]}")


def stop(process: subprocess.Popen[bytes]) -> None:
    """Ends a server with its workers."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
