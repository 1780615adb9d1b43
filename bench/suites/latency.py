"""Latency at a fixed rate, beside the fastest peer."""

from statistics import median

from harness.field import EPOLL, LOAD_CPU, URING, Servers, example, ours_and, running, rust, started, without
from harness.loads import Load, Report, get, warm_up
from harness.race import Rows, in_rounds, is_wanted
from harness.web import file_servers, make_site, proxies

from . import cache
from .files import random_files
from .http import FASTEST, PLAIN

SHARES = {"50%": 0.5, "80%": 0.8}
ROUND_MS = 1000


def latency() -> Rows:
    """Requests fall due at a fixed rate, and each one's latency counts from when it was due. The rate is a share of what
    the fastest peer answers when the same 256 connections ask as fast as they can. A cell has the median, the 99th and
    the 99.9th percentile in microseconds, each the median of the rounds."""
    if is_wanted(work := "HTTP/1.1"):
        with started(example("hello") | FASTEST) as servers:
            yield from at_fixed_rates(work, servers, Load(PLAIN))
    if is_wanted(work := "HTTPS, a file of 4 KiB"):
        make_site(random_files("4k"))
        with started(file_servers(has_tls=True)) as servers:
            yield from at_fixed_rates(work, servers, Load([get("/4k")], has_tls=True))
    if is_wanted(work := "Reverse proxy"):
        with running(rust("hyper"), LOAD_CPU) as back_end, started(proxies(back_end.port)) as servers:
            yield from at_fixed_rates(work, servers, Load(PLAIN))
    if is_wanted(work := "Cache `GET`"):
        with started(cache.OURS | cache.PEERS) as servers:
            sets = cache.for_every_key("SET", "x" * 32)
            for server in servers.values():
                cache.fill(server, sets)
            yield from at_fixed_rates(work, servers, Load(cache.for_every_key("GET")))


def at_fixed_rates(work: str, servers: Servers, offered: Load) -> Rows:
    warm_up(servers, offered)
    flat_out = in_rounds(without(servers, URING, EPOLL), offered.run, rounds=3)
    capacities = {name: median(report["rate"] for report in reports) for name, reports in flat_out.items()}
    peer = max(capacities, key=capacities.__getitem__)
    for label, share in SHARES.items():
        rate = capacities[peer] * share
        reports = in_rounds(ours_and(servers, peer), lambda server: offered.run(server, ROUND_MS, rate))
        cells = {name: percentiles(reports[name]) if name in reports else "failed" for name in (URING, EPOLL, peer)}
        yield {
            "Work": work,
            "Load": f"{label}: {round(rate, -2):,.0f} a second",
            URING: cells[URING],
            EPOLL: cells[EPOLL],
            "Fastest peer": f"{peer}, {cells[peer]}",
        }


def percentiles(reports: list[Report]) -> str:
    return " / ".join(f"{median(report[key] for report in reports):,.0f}" for key in ("p50_us", "p99_us", "p999_us"))
