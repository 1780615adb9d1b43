"""Takes a server's certificates through issue, restart, reload, failure and renewal, against Pebble."""

import contextlib
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from servers import Server, free_port, serving

EDDYLINE = Path(os.environ["EDDYLINE"]).resolve()
DIRECTORY_PORT, ROOTS_PORT, DNS_PORT, DNS_CONTROL_PORT, HTTP_PORT, HTTPS_PORT = (free_port() for _ in range(6))
STORAGE = Path(f"acme-storage/127.0.0.1_{DIRECTORY_PORT}_dir")
SITE_FILE = """listen = ["127.0.0.1:{http}"]
listen_tls = ["127.0.0.1:{https}"]
[acme]
directory = "https://127.0.0.1:{directory}/dir"
roots = "pebble.crt"
email = "admin@a.test"
[[site]]
hosts = {hosts}
tls = "acme"
[[site.route]]
files = "."
"""
PATIENCE_SECONDS = 120


def main() -> None:
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work), dns_server():
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=pebble"
        files = "-addext subjectAltName=IP:127.0.0.1 -keyout pebble.key -out pebble.crt"
        subprocess.run(f"{request} {files}".split(), check=True, capture_output=True)
        Path("index.html").write_text("home")
        try:
            issue_and_keep()
            renew_after_an_outage()
        except BaseException:
            print(Path("errors").read_text())
            raise


def issue_and_keep() -> None:
    with pebble(lifetime_seconds=86_400) as trust:
        with web_server(["a.test", "b.test"]):
            first = {host: wait_for(lambda host=host: certificate(host, trust)) for host in ("a.test", "b.test")}
            wait_for(lambda: {path.name for path in STORAGE.iterdir()} == {"account.key", "a.test.pem", "b.test.pem"})
            assert {path.stat().st_mode & 0o777 for path in STORAGE.iterdir()} == {0o600}
            assert [status(path, trust) for path in ("/", f"/{STORAGE}/a.test.pem")] == [200, 404]

        with web_server(["a.test", "b.test"]) as server:
            assert {host: certificate(host, trust) for host in first} == first, "they are served from the start"
            # Nothing listens at this address, so the authority's check fails.
            call(DNS_CONTROL_PORT, "/add-a", {"host": "wrong.test", "addresses": ["127.0.0.2"]})
            write_site_file(["a.test", "b.test", "c.test", "wrong.test"])
            server.process.send_signal(signal.SIGHUP)
            wait_for(lambda: certificate("c.test", trust))
            wait_for(lambda: "connection refused" in Path("errors").read_text())
            assert {host: certificate(host, trust) for host in first} == first, "nothing is ordered anew"
            assert (STORAGE / "wrong.test.retry").exists()


def renew_after_an_outage() -> None:
    """Each start of Pebble is a new authority, with another root, that has forgotten the account."""
    unverified = ssl.create_default_context()
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    with contextlib.ExitStack() as stack:
        with pebble(lifetime_seconds=15):
            stack.enter_context(web_server(["brief.test"]))
            wait_for(lambda: certificate("brief.test", unverified))
        old = certificate("brief.test", unverified)
        wait_for(lambda: "cannot sign in" in Path("errors").read_text())
        assert certificate("brief.test", unverified) == old, "the old certificate is served meanwhile"
        with pebble(lifetime_seconds=86_400) as trust:
            assert wait_for(lambda: certificate("brief.test", trust)) != old


def dns_server() -> contextlib.AbstractContextManager[Server]:
    """Answers every name with 127.0.0.1."""
    unused = [word for flag in ("-http01", "-https01", "-tlsalpn01", "-defaultIPv6") for word in (flag, "")]
    addresses = ["-dns01", f"127.0.0.1:{DNS_PORT}", "-management", f"127.0.0.1:{DNS_CONTROL_PORT}"]
    return serving(["pebble-challtestsrv", *addresses, *unused], DNS_CONTROL_PORT)


@contextlib.contextmanager
def pebble(lifetime_seconds: int) -> Iterator[ssl.SSLContext]:
    """Gives the settings of a client that trusts what this Pebble issues."""
    settings = {
        "listenAddress": f"127.0.0.1:{DIRECTORY_PORT}",
        "managementListenAddress": f"127.0.0.1:{ROOTS_PORT}",
        "certificate": "pebble.crt",
        "privateKey": "pebble.key",
        "httpPort": HTTP_PORT,
        "tlsPort": HTTPS_PORT,
        "certificateValidityPeriod": lifetime_seconds,
    }
    Path("pebble.json").write_text(json.dumps({"pebble": settings}))
    words = f"env PEBBLE_VA_NOSLEEP=1 pebble -strict -config pebble.json -dnsserver 127.0.0.1:{DNS_PORT}".split()
    with serving(words, ROOTS_PORT, subprocess.DEVNULL):
        root = call(ROOTS_PORT, "/roots/0", tls=ssl.create_default_context(cafile="pebble.crt"))
        yield ssl.create_default_context(cadata=root)


@contextlib.contextmanager
def web_server(hosts: list[str]) -> Iterator[Server]:
    write_site_file(hosts)
    words = [str(EDDYLINE), "serve", "--config", "site.toml"]
    with Path("errors").open("w") as errors, serving(words, HTTPS_PORT, errors.fileno()) as server:
        yield server


def write_site_file(hosts: list[str]) -> None:
    text = SITE_FILE.format(http=HTTP_PORT, https=HTTPS_PORT, directory=DIRECTORY_PORT, hosts=json.dumps(hosts))
    Path("site.toml").write_text(text)


def connect(host: str, tls: ssl.SSLContext) -> ssl.SSLSocket:
    return tls.wrap_socket(socket.create_connection(("127.0.0.1", HTTPS_PORT), timeout=30), server_hostname=host)


def certificate(host: str, tls: ssl.SSLContext) -> bytes | None:
    with contextlib.suppress(ssl.SSLError, ConnectionResetError), connect(host, tls) as link:
        return link.getpeercert(binary_form=True)
    return None


def status(path: str, tls: ssl.SSLContext) -> int:
    with connect("a.test", tls) as link:
        link.sendall(f"GET {path} HTTP/1.1\r\nHost: a.test\r\n\r\n".encode())
        return int(link.recv(4096).split()[1])


def call(port: int, path: str, body: object = None, tls: ssl.SSLContext | None = None) -> str:
    plain = tls is None
    link = http.client.HTTPConnection("127.0.0.1", port) if plain else http.client.HTTPSConnection("127.0.0.1", port, context=tls)
    with contextlib.closing(link):
        link.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        return link.getresponse().read().decode()


def wait_for(condition: Callable[[], object]) -> object:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.2)
    return result


main()
