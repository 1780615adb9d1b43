"""The crates' own benchmarks, which `cargo bench` also runs."""

import re
import subprocess
from collections.abc import Iterator

from harness.field import EPOLL, URING
from harness.race import Result, Rows
from harness.setup import BENCHES


def bench(name: str, *arguments: str) -> str:
    words = ["env", "CRITERION_HOME=.", BENCHES / name, "--bench", *arguments]
    return subprocess.check_output(words, text=True)


def columns(name: str, *peers: str) -> Iterator[Result]:
    """Reads a table with a heading, in which each line is a case and then a figure for each contender."""
    names = [URING, EPOLL, *peers]
    for line in bench(name).splitlines()[1:]:
        case, *figures = line.rsplit(maxsplit=len(names))
        unit = "B" if case.startswith("Memory") else "ns"
        yield Result(case, {name: [float(figure)] for name, figure in zip(names, figures)}, unit)


def criterion(name: str) -> dict[str, float]:
    report = bench(name, "--output-format", "bencher")
    return {
        case: float(ns.replace(",", "")) for case, ns in re.findall(r"test (.+) \.\.\. bench: +([\d,]+) ns", report)
    }


def beside_tokio(case: str, ours: float, tokio: float) -> Result:
    return Result(case, {URING: [ours], "tokio": [tokio]})


def tls() -> Rows:
    """A TLS echo server beside one on tokio-rustls, with the same rustls, ciphers and allocator."""
    return columns("tls_echo", "tokio-rustls")


def services() -> Rows:
    """Elapsed time for callbacks and for reads of a cached file, and CPU time for echoes. The Rust callbacks capture
    nothing, so they allocate nothing."""
    yield from columns("callbacks", "Node")
    yield from columns("services", "tokio", "Node")


def runtime() -> Rows:
    """Elapsed time beside tokio's current-thread runtime, with a million timers live. No driver takes part."""
    ns = criterion("runtime")
    for age, case in {"fresh": "Set a timer and cancel it", "random": "Cancel a random timer and set another"}.items():
        for kind, label in {"callback": "a callback", "sleep": "a future"}.items():
            yield beside_tokio(f"{case}, {label}", ns[f"timers/{age}/eddyline {kind}"], ns[f"timers/{age}/tokio sleep"])
    for group, case in {"spawn": "Spawn a task and join it", "post": "Post from another thread"}.items():
        yield beside_tokio(case, ns[f"{group}/eddyline"] / 1000, ns[f"{group}/tokio"] / 1000)


def stage() -> Rows:
    """Elapsed time for an empty job to go to a pool and back, beside tokio's `spawn_blocking`, with both cores free to use.
    A stage's thread spins for up to 20 µs before it sleeps, which saves a wake-up when one job is in flight. The times
    vary twofold or more, for both, with the cores that the scheduler picks."""
    ns = criterion("stage")
    for jobs in (1000, 16, 1):
        for kind, label in {"typed stage": "A typed stage", "spawn_blocking": "`spawn_blocking`"}.items():
            yield beside_tokio(
                f"{label}, {jobs:,} in flight", ns[f"round trip/{kind}/{jobs}"], ns[f"round trip/tokio/{jobs}"]
            )


def stage_overload() -> Rows:
    """A request stage with default settings is offered half of its capacity and then ten times it, at random moments. An
    answer is useful if it comes within 250 ms; the share is of capacity. Growth is that of resident memory."""
    headings, *rows = (re.split(r"\s{2,}", line.strip()) for line in bench("stage_overload").splitlines())
    return (dict(zip(headings, row, strict=True)) for row in rows)
