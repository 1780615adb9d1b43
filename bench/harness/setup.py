"""Installs the peers, and builds everything that is raced."""

import glob
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES, HOME = ROOT / "bench", ROOT / ".suites/bench"
TOOLS, RELEASE = HOME / "target/release", ROOT / "target/release"
DEBIAN_PACKAGES = ["default-jdk-headless", "h2o", "haproxy", "libnetty-java", "nghttp2-client", "openssl"]
# Redis and Valkey install files of the same names, so they cannot share a folder.
CONDA_PACKAGES = {"caddy": ["caddy=2.11"], "env": ["nginx", "nodejs", "redis-server"], "valkey": ["valkey-server"]}


def class_path() -> str:
    netty = glob.glob("/usr/share/java/netty-*Final.jar")
    return ":".join([*netty, "/usr/share/java/jctools-core.jar", str(HOME / "classes")])


def install_peers() -> None:
    if subprocess.run(["dpkg", "--status", *DEBIAN_PACKAGES], capture_output=True, check=False).returncode:
        subprocess.check_call(["apt-get", "update", "-qq"])
        subprocess.check_call(["apt-get", "install", "-y", "-qq", *DEBIAN_PACKAGES])
    for folder, packages in CONDA_PACKAGES.items():
        if not (HOME / folder).exists():
            subprocess.check_call(["micromamba", "create", "-y", "-q", "-p", HOME / folder, "-c", "conda-forge", *packages])
    os.environ["PATH"] = f"{HOME}/env/bin:{HOME}/valkey/bin:{os.environ['PATH']}"
    subprocess.check_call(["npm", "install", "--silent", "--prefix", HOME / "node", "bullmq", "ioredis"])
    os.environ["NODE_PATH"] = str(HOME / "node/node_modules")


def build() -> None:
    subprocess.check_call(["javac", "-nowarn", "-d", HOME / "classes", "-cp", class_path(), *SOURCES.glob("peers/*.java")])
    subprocess.check_call(["cargo", "build", "--release", "--target-dir", HOME / "target"], cwd=SOURCES)
    subprocess.check_call(["cargo", "build", "--release", "--examples", "--bins"], cwd=ROOT)
    subprocess.check_call(["cargo", "bench", "--no-run", "--bench", "*"], cwd=ROOT)
