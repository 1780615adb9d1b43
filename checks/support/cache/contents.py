"""All that a server holds, in a form that can be compared between servers."""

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


def words(template: str, key: str) -> Command:
    return [key if word == "KEY" else word for word in template.split()]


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
            return comparable(reply, IGNORED)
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


def difference(first: dict[str, object], second: dict[str, object]) -> str | None:
    for key in sorted(first.keys() | second.keys()):
        if first.get(key) != second.get(key):
            return f"{key}\n  {first.get(key)!r:.3000}\n  {second.get(key)!r:.3000}"
    return None
