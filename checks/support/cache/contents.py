"""All that a server holds, in a form that can be compared between servers."""

import os

from resp import Command, Connection, Reply
from stream_grammar import PROGRESS, comparable

READS = {
    b"string": "get KEY",
    b"list": "lrange KEY 0 -1",
    b"set": "smembers KEY",
    b"zset": "zrange KEY 0 -1 withscores",
    b"hash": "hgetall KEY",
    b"stream": "xinfo stream KEY full count 0",
}
# How a stream is packed, and what Redis itself does not keep the same on a replica.
IGNORED = {b"radix-tree-keys", b"radix-tree-nodes", b"seen-time", b"active-time", *PROGRESS}
LATER_FIELDS = set(b"idmp-duration idmp-maxsize pids-tracked iids-tracked iids-added iids-duplicates nacked-count".split())


def words(template: str, key: str) -> Command:
    return [key if word == "KEY" else word for word in template.split()]


def without_later_fields(reply: Reply) -> Reply:
    """A reply of XINFO without the fields that Redis 8 has added."""
    marker, parts = reply
    if not isinstance(parts, list):
        return reply
    dropped = {at + step for at, part in enumerate(parts) if part[0] == "$" and part[1] in LATER_FIELDS for step in (0, 1)}
    return marker, [without_later_fields(part) for at, part in enumerate(parts) if at not in dropped]


def value_of(client: Connection, key: str, kind: bytes, has_field_deadlines: bool) -> object:
    reply: Reply = client.run(*words(READS[kind], key))
    parts = [part for _, part in reply[1]] if isinstance(reply[1], list) else []
    match kind:
        case b"string" if reply[1].startswith(b"HYLL"):
            # The same registers can be encoded in several ways, with or without a cached count.
            [count] = client.pipeline([["pfcount", key, key]])
            return reply if count[0] == "-" else count
        case b"set":
            return sorted(parts)
        case b"zset":
            return [(member, float(score) + 0.0) for member, score in zip(parts[::2], parts[1::2])]
        case b"hash":
            pairs = sorted(zip(parts[::2], parts[1::2]))
            fields = [field.decode("latin-1") for field, _ in pairs]
            return pairs, has_field_deadlines and client.run("hpexpiretime", key, "fields", str(len(fields)), *fields)
        case b"stream":
            return comparable(without_later_fields(reply), IGNORED)
    return reply


def contents(port: int, has_field_deadlines: bool = False) -> dict[str, object]:
    """Each key's type, deadline and value, and the libraries of functions."""
    with Connection(port) as client:
        libraries = client.run("function", "list", "withcode")[1]
        found: dict[str, object] = {"libraries": sorted(library[1][-1] for library in libraries)}
        for db in range(16):
            client.run("select", str(db))
            for key in (name.decode("latin-1") for _, name in client.run("keys", "*")[1]):
                (_, kind), (_, deadline) = client.pipeline([["type", key], ["pexpiretime", key]])
                found[f"{db} {key}"] = kind, deadline, value_of(client, key, kind, has_field_deadlines)
        return found


def as_redis_logs(held: object) -> object:
    """Contents without what Redis leaves out of its log: that an entry of a stream was delivered again, that a claim
    which found nothing made a consumer, and whether a group's lag is known."""

    def is_idle_consumer(part: object) -> bool:
        match part:
            case ("*", [("$", b"name"), _, ("$", b"seen-time"), *_, ("*", [])]):
                return True
        return False

    match held:
        case dict():
            return {key: as_redis_logs(value) for key, value in held.items()}
        case (b"stream", deadline, stream):
            return b"stream", deadline, as_redis_logs(stream)
        case ("*", [("$", _), (":", _), (":", _)] | [("$", _), ("$", _), (":", _), (":", _)] as delivery):
            return "*", delivery[:-2]
        case ("$", None):
            return ":", None
        case ("*", list(parts)):
            return "*", [as_redis_logs(part) for part in parts if not is_idle_consumer(part)]
    return held


def difference(first: dict[str, object], second: dict[str, object]) -> str | None:
    for key in sorted(first.keys() | second.keys()):
        if first.get(key) != second.get(key):
            shown = [repr(side.get(key)) for side in (first, second)]
            start = max(0, len(os.path.commonprefix(shown)) - 200)
            return "\n  ".join([key, *(text[start : start + 500] for text in shown)])
    return None
