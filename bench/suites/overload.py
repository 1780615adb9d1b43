"""Servers and proxies that are offered far more than they can do."""

import json

from harness.field import EPOLL, LOAD_CPU, URING, Line, example, load, running, rust, with_site_file
from harness.race import Cells, Rows, is_wanted, scaled
from harness.setup import TOOLS
from harness.web import proxies
from servers import Server

PHASE_MS = 4000


def overload() -> Rows:
    """`/work?us=N` is offered at half of what one core can do, then at ten times it, then at half again. Callers hang up
    after 250 ms. Goodput is the share of the core that goes to answers in time; a lost request is neither answered nor
    refused in time. axum runs the work on tokio's blocking pool, and `seda-classic` admits a fixed 64."""
    ours = example("seda")
    field = {"`seda`": ours[URING], "`seda` on epoll": ours[EPOLL]}
    others = {
        "`seda-classic`": example("seda-classic")[URING],
        "axum": rust("axum"),
        "axum, limited to 16": rust("axum-limited"),
    }
    for milliseconds, contenders in {1: field, 20: field | others}.items():
        for name, line in contenders.items():
            if is_wanted(f"{name} {milliseconds} ms"):
                with running(line) as server:
                    yield {"Server": name} | surge(server, milliseconds)


def shed() -> Rows:
    """The same surge through a proxy, to a back end that has a core to itself and no limit of its own. The proxy shares
    the other core with the load."""
    for milliseconds in (2, 20):
        for name, proxy in {"eddyline, with `shed`": shedding, "nginx": lambda port: proxies(port)["nginx"]}.items():
            if is_wanted(f"{name} {milliseconds} ms"):
                with running(rust("axum")) as back_end, running(proxy(back_end.port), LOAD_CPU) as server:
                    yield {"Proxy": name} | surge(server, milliseconds)


def shedding(back_port: int) -> Line:
    return with_site_file(f'listen = {{port}}\n[site.route]\nproxy = "http://127.0.0.1:{back_port}"\nshed = true\n')[
        URING
    ]


def surge(server: Server, milliseconds: int) -> Cells:
    """Offers half of one CPU's capacity, then ten times it, then half again."""
    capacity, path = 1000 / milliseconds, f"/work?us={milliseconds * 1000}"
    rates = [capacity / 2, capacity * 10, capacity / 2]
    report = load(TOOLS / "surge", server.port, path, *rates, "--seconds", scaled(PHASE_MS) / 1000)
    before, during, after = map(json.loads, report.splitlines())
    return {
        "A request costs": f"{milliseconds} ms",
        "Goodput": f"{during['served'] / capacity:.0%}",
        "Lost": f"{during['lost'] / during['offered']:.1%}",
        "99th percentile": f"{during['p99_ms']} ms",
        "Answered before, after": ", ".join(f"{calm['served'] / calm['offered']:.1%}" for calm in (before, after)),
    }
