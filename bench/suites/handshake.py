"""Full TLS handshakes."""

import re
from functools import partial
from pathlib import Path

from harness.field import load, started, without
from harness.race import Rows, race
from harness.web import ECDSA_KEY, file_servers, make_certificate, make_site
from servers import Server

KEYS = {"ECDSA P-256": ECDSA_KEY, "RSA 2048": "rsa:2048"}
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
    """A full TLS 1.3 handshake and one small request, with the same key exchange and cipher. This h2o has no ML-KEM."""
    make_site({"small": b"small"})
    for key, options in KEYS.items():
        make_certificate(options)
        with started(file_servers(has_tls=True)) as servers:
            for key_exchange, able in {"X25519": servers, "X25519MLKEM768": without(servers, "h2o")}.items():
                yield from race(f"{key}, {key_exchange}", able, partial(measure, key_exchange), rounds=3)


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
