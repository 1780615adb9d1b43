"""The web server with files, back ends and guards, under caps on its memory and descriptors."""

import contextlib
import os
import random
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import servers
from targets import MIB, Server, Target, reserved_port, serving

MEMORY_CAP_BYTES = 512 * MIB
DESCRIPTOR_CAP = 8192
SMALL_FILES = 200
LISTED_FILES = 20_000

SITE_FILE = """
listen = "127.0.0.1:{port}"
listen_tls = "127.0.0.1:{tls_port}"
trusted_proxies = "127.0.0.0/8"
access_log = "stalled.log"

[[site]]
tls = {{ cert = "cert.pem", key = "key.pem" }}
redirect_to_https = false
route = [
  {{ files = "public", listing = true }},
  {{ path = "/app", proxy = "http://127.0.0.1:{app_port}" }},
  {{ path = "/other-app", proxy = "http://127.0.0.1:{app_port}", timeout = "20s" }},
  {{ path = "/http2-app", proxy = "h2c://127.0.0.1:{http2_port}/" }},
  {{ path = "/limited", respond = "ok", rate_limit = "1/h" }},
  {{ path = "/private", respond = "ok", basic_auth = "users.htpasswd" }},
]
"""


@dataclass
class Site:
    server: Server
    tls_port: int
    tls: ssl.SSLContext


def fill(folder: Path) -> None:
    (folder / "public/many").mkdir(parents=True)
    (folder / "public/large").write_bytes(bytes(8 * MIB))
    for index in range(SMALL_FILES):
        (folder / f"public/small-{index}").write_bytes(random.randbytes(60_000))
    for index in range(LISTED_FILES):
        os.link(folder / "public/large", folder / f"public/many/{index}")
    certificate = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=soak -keyout key.pem -out cert.pem"
    )
    subprocess.run(["openssl", *certificate.split()], cwd=folder, check=True, capture_output=True)
    (folder / "users.htpasswd").write_bytes(b"ann:" + subprocess.check_output(["openssl", "passwd", "-6", "secret"]))
    os.mkfifo(folder / "stalled.log")


@contextlib.contextmanager
def web_site(target: Target) -> Iterator[Site]:
    """Its access log is a pipe that nobody reads."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fill(folder)
        stack.callback(os.close, os.open(folder / "stalled.log", os.O_RDONLY | os.O_NONBLOCK))
        app_port, http2_port, tls_port = (stack.enter_context(reserved_port()) for _ in range(3))
        application = [sys.executable, str(Path(__file__).with_name("back_end.py")), str(app_port)]
        stack.enter_context(servers.serving(application, app_port))
        files = [os.environ["EDDYLINE"], "serve", str(folder / "public"), "--listen", str(http2_port)]
        stack.enter_context(servers.serving(files, http2_port, subprocess.DEVNULL))

        def command(port: int) -> list[str]:
            text = SITE_FILE.format(port=port, tls_port=tls_port, app_port=app_port, http2_port=http2_port)
            (folder / "site.toml").write_text(text)
            return [os.environ["EDDYLINE"], "serve", "--config", str(folder / "site.toml")]

        caps = [f"--data={MEMORY_CAP_BYTES}", f"--nofile={DESCRIPTOR_CAP}"]
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname = False
        tls.load_verify_locations(folder / "cert.pem")
        yield Site(stack.enter_context(serving(target, caps=caps, command=command)), tls_port, tls)
