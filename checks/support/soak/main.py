"""Runs the scenarios one after another. Within one, each server has a client process of its own, and all run at once."""

import argparse
import functools
import resource
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from cache_crowds import cache_crowds
from cache_peers import cache_peers
from endurance import churn, descriptor_limit, sigterm
from limits import limits
from reconnection import tls
from targets import Program, Target
from web_crowds import CROWDS, withstand

# Raises if the server fails, and otherwise says what it measured.
Scenario = Callable[[Target], str]


def on_both_drivers(*programs: Program) -> list[Target]:
    return [target for program in programs for target in (Target(program, "uring"), Target(program, "epoll"))]


def scenarios(seconds: float) -> dict[str, tuple[Scenario, list[Target]]]:
    hindered = [Target("echo-small", "uring"), Target("hello", "blocked")]
    return {
        "churn": (functools.partial(churn, seconds=seconds), on_both_drivers("serve", "kv") + hindered),
        "descriptors": (descriptor_limit, on_both_drivers("hello", "serve", "kv")),
        "sigterm": (sigterm, on_both_drivers("hello", "serve", "kv")),
        "tls": (tls, on_both_drivers("kv")),
        "limits": (limits, on_both_drivers("hello", "kv")),
        **{f"web-{name}": (functools.partial(withstand, name=name), on_both_drivers("serve")) for name in CROWDS},
        "cache-crowds": (cache_crowds, on_both_drivers("kv")),
        "cache-peers": (cache_peers, on_both_drivers("kv")),
    }


def passes(name: str, scenario: Scenario, target: Target) -> bool:
    label = f"{name}, {target.program} on {target.driver}"
    try:
        print(f"ok      {label}: {scenario(target)}", flush=True)
    except Exception:  # noqa: BLE001  (whatever a scenario raises is its failure, and the others still run)
        print(f"FAILED  {label}: {traceback.format_exc(limit=-3)}", flush=True)
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="soak")
    parser.add_argument("seconds", nargs="?", type=float, default=120, help="how long the churn lasts")
    parser.add_argument("names", nargs="*", metavar="scenario", help="all of them, unless some are named")
    arguments = parser.parse_args()
    known = scenarios(arguments.seconds)
    if arguments.seconds < 30 or not set(arguments.names) <= set(known):
        parser.error(f"give at least 30 seconds, and then any of: {', '.join(known)}")

    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    results: list[bool] = []
    for name in arguments.names or known:
        scenario, targets = known[name]
        with ProcessPoolExecutor(len(targets)) as pool:
            results += pool.map(functools.partial(passes, name, scenario), targets)
    print(f"{sum(results)} of {len(results)} passed")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
