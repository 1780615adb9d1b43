"""Servers on bare TCP."""

from harness.field import BOTH_CPUS, example, floor, netty, node, rust
from harness.loads import Load, idle_memory, races
from harness.race import Rows, scaled


def frame(size: int) -> list[bytes]:
    return [size.to_bytes(4, "big") + b"x" * size]


def echo() -> Rows:
    """The example `echo`, and its async twin."""
    tokio = {"tokio": rust("tokio-echo")}
    native = tokio | {"monoio": rust("monoio-echo")}
    everyone = native | {"Netty": netty("NettyPeer echo"), "Node": node("echo")} | floor(128, 128)
    small, large = Load([b"x" * 128]), Load([b"x" * 65536], connections=32)
    yield from races(example("echo") | everyone, {"128 B": small, "64 KiB": large})
    yield from races(example("echo-async") | tokio, {"128 B, async": small, "64 KiB, async": large})
    yield from races(example("echo") | tokio, {"128 B, two loops": small}, BOTH_CPUS)
    yield from idle_memory("Each of 10,000 idle connections", example("echo") | native, b"x" * 128)


def frames() -> Rows:
    """The example `frames`, and its async twin, beside tokio-util's and Netty's length-field codecs."""
    tokio = {"tokio": rust("tokio-frames")}
    usual, large = Load(frame(60), depth=64), Load(frame(1 << 20), connections=8)
    everyone = tokio | {"Netty": netty("NettyPeer frames")} | floor(64, 64)
    yield from races(example("frames") | everyone, {"60 B, 64 at a time": usual})
    others = {
        "16 B, 64 at a time": Load(frame(16), depth=64),
        "4 KiB, 8 at a time": Load(frame(4096), depth=8, connections=64),
        "1 MiB": large,
        "60 B, 64 at a time, 1 connection": Load(frame(60), depth=64, connections=1),
        "60 B, 8 at a time, 10,000 connections": Load(frame(60), depth=8, connections=scaled(10_000)),
    }
    yield from races(example("frames") | tokio, others)
    yield from races(example("frames-async") | tokio, {"60 B, 64 at a time, async": usual, "1 MiB, async": large})
    yield from races(example("frames") | tokio, {"60 B, 64 at a time, two loops": usual}, BOTH_CPUS)
