"""`eddyline serve` as a file server."""

import gzip
import os
from email.utils import formatdate
from pathlib import Path

from harness.loads import H2load, Load, get, races
from harness.race import Rows, scaled
from harness.web import file_servers, make_site, records

SIZES = {"100": 100, "4k": 4 << 10, "24k": 24 << 10, "256k": 256 << 10, "1m": 1 << 20, "16m": 16 << 20}


def random_files(*names: str) -> dict[str, bytes]:
    return {name: os.urandom(SIZES[name]) for name in names}


def files() -> Rows:
    """`eddyline serve` without TLS, beside h2o and beside nginx with `sendfile` and `open_file_cache`."""
    many, text = [f"many/{number}" for number in range(scaled(20_000))], records(100 << 10)
    copies = {"data.json": text, "data.json.gz": gzip.compress(text)}
    make_site(random_files(*SIZES) | dict.fromkeys(many, os.urandom(4096)) | copies)
    unchanged = f"if-modified-since: {formatdate(Path('www/4k').stat().st_mtime, usegmt=True)}"
    loads = {
        "100 B": Load([get("/100")]),
        "4 KiB": Load([get("/4k")]),
        "24 KiB": Load([get("/24k")]),
        "256 KiB": Load([get("/256k")], connections=32),
        "1 MiB": Load([get("/1m")], connections=16),
        "16 MiB": Load([get("/16m")], connections=4),
        "100 KiB of JSON, precompressed": Load([get("/data.json", "Accept-Encoding: gzip\r\n")]),
        "4 KiB, 20,000 files in turn": H2load([f"/{name}" for name in many], 20_000, "--h1 -c 1 -m 16"),
        "An unchanged file": H2load(["/4k"], 15_000, "--h1 -c 16", headers=[unchanged], status="3xx"),
        "A missing file": H2load(["/missing"], 15_000, "--h1 -c 16", status="4xx"),
        "4 KiB, HTTP/2": H2load(["/4k"], 15_000, "-c 8 -m 8"),
        "1 MiB, HTTP/2": H2load(["/1m"], 320, "-c 8 -m 8"),
    }
    yield from races(file_servers(), loads)


def https() -> Rows:
    """The same servers over TLS 1.3, with AES-128-GCM. HTTP/1.1 has one request at a time on each connection."""
    make_site(random_files("4k", "1m"))
    loads = {
        "4 KiB, HTTP/1.1": Load([get("/4k")], connections=64, has_tls=True),
        "1 MiB, HTTP/1.1": Load([get("/1m")], connections=16, has_tls=True),
        "4 KiB, HTTP/2, one at a time": H2load(["/4k"], 15_000, "-c 16 -m 1", has_tls=True),
        "4 KiB, HTTP/2, 32 streams": H2load(["/4k"], 30_000, "-c 16 -m 32", has_tls=True),
        "1 MiB, HTTP/2": H2load(["/1m"], 320, "-c 8 -m 2", has_tls=True),
    }
    yield from races(file_servers(has_tls=True), loads)
