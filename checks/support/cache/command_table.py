"""Compares the command table with Redis's. Access rules that were written for Redis rely on its categories and key flags."""

import argparse
from collections.abc import Iterator

from resp import Connection, Reply

# Redis 7.2 has these, and docs/programs/cache.md says that they are missing.
LACKING = {"failover", "module|load", "module|loadex", "module|unload", "pfselftest", "restore-asking", "script|debug"}
# From Redis 7.4 and 8.
ADDED = {f"h{unit}{name}" for unit in ("", "p") for name in ("expire", "expireat", "expiretime", "ttl")}
ADDED |= {"delex", "digest", "hgetdel", "hpersist", "hsetex", "msetex", "xackdel", "xdelex"}
# Redis gives shard channels as keys, so that the clients of a cluster route them.
SHARDED = {"spublish", "ssubscribe", "sunsubscribe"}
FLAGS = {b"write", b"readonly", b"denyoom", b"admin", b"pubsub", b"noscript", b"blocking", b"no_auth", b"movablekeys"}


def plain(reply: Reply) -> object:
    return [plain(part) for part in reply[1]] if isinstance(reply[1], list) else reply[1]


def rows(entries: list) -> Iterator[tuple[str, dict[str, object]]]:
    for name, arity, flags, *positions, categories, _tips, specifications, subcommands in entries:
        # A specification is a flat list of names and values, which may start with notes.
        keys = [positions, [specification[-6:] for specification in specifications]] if name.decode() not in SHARDED else []
        yield name.decode(), {"arity": arity, "flags": FLAGS & set(flags), "categories": set(categories), "keys": keys}
        yield from rows(subcommands)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", type=int, help="a port")
    parser.add_argument("theirs", type=int)
    args = parser.parse_args()
    ours, theirs = (dict(rows(plain(Connection(port).run("command")))) for port in (args.ours, args.theirs))
    unmatched = {name for name in ours.keys() ^ theirs.keys() if not name.startswith("cluster|")}
    problems = [f"{name}: the lists of commands differ" for name in sorted(unmatched ^ (LACKING | ADDED))]
    for name in sorted(ours.keys() & theirs.keys()):
        problems += [f"{name}: {part} {it} for {theirs[name][part]}" for part, it in ours[name].items() if it != theirs[name][part]]
    print(*problems, f"{len(ours)} commands, {len(problems)} differences", sep="\n")
    raise SystemExit(bool(problems))


if __name__ == "__main__":
    main()
