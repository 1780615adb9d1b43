"""Full TLS 1.3 handshakes, each with one small request: `eddyline serve` beside nginx."""

import contextlib
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from harness.field import load, started
from harness.race import Rows, race
from servers import Server, free_port, serving

from .files import nginx, ours

KEYS = {"ECDSA P-256": "ec -pkeyopt ec_paramgen_curve:P-256", "RSA 2048": "rsa:2048"}
KEY_EXCHANGES = ["X25519", "X25519MLKEM768"]
# The client offers one key exchange and one cipher, so every server has to use the same.
CLIENT_CONF = """openssl_conf = init
[init]
ssl_conf = ssl
[ssl]
system_default = client
[client]
MinProtocol = TLSv1.3
Ciphersuites = TLS_AES_128_GCM_SHA256
Groups = {key_exchange}
"""


def handshake() -> Rows:
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        Path("www").mkdir()
        Path("www/small").write_text("small")
        for key, options in KEYS.items():
            request = f"openssl req -x509 -newkey {options} -nodes -subj /CN=test -keyout key.pem -out cert.pem"
            subprocess.run(request.split(), check=True, capture_output=True)
            port, no_back_end = free_port(), free_port()
            with started(ours("https", no_back_end)) as servers, serving(nginx("https", port, no_back_end), port) as peer:
                servers["nginx"] = peer
                for key_exchange in KEY_EXCHANGES:
                    yield from race(f"{key}, {key_exchange}", servers, partial(measure, key_exchange))


def measure(key_exchange: str, server: Server) -> float:
    Path("client.conf").write_text(CLIENT_CONF.format(key_exchange=key_exchange))
    client = f"env OPENSSL_CONF=client.conf openssl s_time -connect 127.0.0.1:{server.port} -www /small -new -time 1"
    before = server.cpu_ns()
    report = load(*client.split())
    cpu_ns = server.cpu_ns() - before
    [(connections, bytes_each)] = re.findall(r"(\d+) connections in \d+ real seconds, (\d+) bytes read", report)
    if not int(bytes_each):
        raise SystemExit(f"the server did not answer:\n{report}")
    return cpu_ns / int(connections)
