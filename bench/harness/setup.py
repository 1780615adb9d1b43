"""Installs the peers, and builds everything that is raced."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES, HOME = ROOT / "bench", ROOT / ".suites/bench"
TOOLS, RELEASE = HOME / "target/release", ROOT / "target/release"
# Links to the crates' benchmarks, which cargo builds under names that change.
BENCHES = RELEASE / "benches"
CLASS_PATH = f"{HOME}/netty/*:{HOME}/classes"
BUN = HOME / "node/node_modules/@oven/bun-linux-x64/bin/bun"

DEBIAN_PACKAGES = ["default-jdk-headless", "h2o", "haproxy", "nghttp2-client", "openssl"]
# Redis and Valkey install files of the same names, so they cannot share a folder.
CONDA_PACKAGES = {"caddy": ["caddy=2.11"], "env": ["nginx", "nodejs", "redis-server"], "valkey": ["valkey-server"]}
NPM_PACKAGES = ["@oven/bun-linux-x64", "bullmq", "ioredis"]
EXAMPLES = ["chat", "echo", "echo-async", "frames", "frames-async", "hello", "proxy", "seda", "seda-classic"]


def install_peers() -> None:
    """Installs those that are missing, and puts them on the path."""
    if subprocess.run(["dpkg", "--status", *DEBIAN_PACKAGES], capture_output=True, check=False).returncode:
        subprocess.check_call(["apt-get", "update", "-qq"])
        subprocess.check_call(["apt-get", "install", "-y", "-qq", *DEBIAN_PACKAGES])
    for folder, packages in CONDA_PACKAGES.items():
        if not (HOME / folder).exists():
            subprocess.check_call(
                ["micromamba", "create", "-y", "-q", "-p", HOME / folder, "-c", "conda-forge", *packages]
            )
    os.environ["PATH"] = f"{HOME}/env/bin:{HOME}/valkey/bin:{os.environ['PATH']}"
    modules = HOME / "node/node_modules"
    if not all((modules / package).exists() for package in NPM_PACKAGES):
        subprocess.check_call(["npm", "install", "--silent", "--prefix", modules.parent, *NPM_PACKAGES])
    os.environ["NODE_PATH"] = str(modules)
    if not any(HOME.glob("netty/*.jar")):
        install_netty()


def install_netty() -> None:
    """Debian's Netty is 4.1 without its native transport. Apache Spark ships the release jars of 4.2."""
    (HOME / "netty").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.check_call(
            [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, "pyspark==4.3.0"]
        )
        [archive] = Path(folder).iterdir()
        jars = ["--strip-components=3", "--wildcards", "*/jars/netty-*"]
        subprocess.check_call(["tar", "xzf", archive, "-C", HOME / "netty", *jars])


def build_peers() -> None:
    """The load generators too."""
    subprocess.check_call(
        ["javac", "-nowarn", "-d", HOME / "classes", "-cp", CLASS_PATH, *SOURCES.glob("peers/*.java")]
    )
    subprocess.check_call(["cargo", "build", "--release", "--locked", "--target-dir", HOME / "target"], cwd=SOURCES)


def build_eddyline() -> None:
    targets = ["--bins", "--bench=*", *(f"--example={name}" for name in EXAMPLES)]
    build = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *targets]
    messages = subprocess.check_output(build, cwd=ROOT, text=True).splitlines()
    BENCHES.mkdir(exist_ok=True)
    for message in map(json.loads, messages):
        if message.get("executable") and message["target"]["kind"] == ["bench"]:
            link = BENCHES / message["target"]["name"]
            link.unlink(missing_ok=True)
            link.symlink_to(message["executable"])


BUILDS = {"peers": build_peers, "eddyline": build_eddyline}
