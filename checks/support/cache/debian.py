"""Starts the cache as Debian's redis-server.service would, with Debian's redis.conf, and restarts it."""

import os
import re
import shlex
import socket
import sys
import tempfile
from pathlib import Path

from resp import Connection
from servers import free_port, serving


def main(program: str, package: Path) -> None:
    unit = next(package.rglob("redis-server.service")).read_text()
    with tempfile.TemporaryDirectory() as root, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        # Only the port and the paths change.
        port, settings = free_port(), (package / "etc/redis/redis.conf").read_text()
        settings = re.sub(r"(?m)^(\w+) /(?:var/lib|var/log|run)/redis", rf"\1 {root}", settings)
        Path(root, "redis.conf").write_text(settings.replace("\nport 6379", f"\nport {port}"))
        _, *arguments = shlex.split(re.findall(r"(?m)^ExecStart=(.*)", unit)[0].replace("/etc/redis", root))
        systemd.bind(f"{root}/notify")
        systemd.settimeout(60)
        os.environ["NOTIFY_SOCKET"] = f"{root}/notify"
        for start in (b"1", b"2"):
            with serving([program, "kv", *arguments], port) as server, Connection(port) as client:
                steps = [systemd.recv(100).strip(), client.run("incr", "starts")[1]]
                server.process.terminate()
                steps += [systemd.recv(100).strip(), server.process.wait(), Path(root, "dump.rdb").exists()]
                if steps != [b"READY=1", start, b"STOPPING=1", 0, True]:
                    raise SystemExit(f"under Debian's unit: {steps}")
    print("Debian's redis.conf and unit keep the data over a restart")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
