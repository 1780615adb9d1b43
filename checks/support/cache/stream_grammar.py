"""Random commands on streams, in the template language of `grammar`, and what to leave out of their replies."""

import random

from resp import Reply

TEMPLATES = """
xadd <stream> <newid> a <value> b <member>
xadd <stream> <newid> a <value> b <member>
xadd <stream> [nomkstream] <newid> {<member> <value>}
xadd <stream> maxlen [=|~|~] <length> [limit <count>] <newid> a <value>
xadd <stream> minid [=|~|~] <id> <newid> a <value>
xtrim <stream> maxlen [=|~|~] <length> [limit <count>]
xtrim <stream> minid [=|~|~] <id> [limit <count>]
xdel <stream> {<id>}
xlen|type <stream>
xrange|xrevrange <stream> <edge> <edge> [count <count>]
xsetid <stream> <id> [entriesadded <length>] [maxdeletedid <id>]
xread [count <count>] [block 0|-1|x] streams <stream> <stream> <id>|$|0|> <id>|$|0
xgroup create <stream> <group> <id>|$|0 [mkstream] [entriesread <count>]
xgroup setid <stream> <group> <id>|$|0|- [entriesread <count>]
xgroup destroy <key> <group>
xgroup createconsumer|delconsumer <stream> <group> <consumer>
xreadgroup group <group> <consumer> [count <count>] [noack] [block 0] streams <stream> >
xreadgroup group <group> <consumer> count 1|2|3 streams <stream> >|>|0|<id>|$
xreadgroup group <group> <consumer> streams <stream> <stream> >|0 >|0
xack <stream> <group> {<id>}
xpending <stream> <group>
xpending <stream> <group> [idle <idle>] <edge> <edge> <count> [<consumer>]
xclaim <stream> <group> <consumer> <idle> {<id>} [idle 900000|-900000] [retrycount <count>] [force] [justid] [lastid <id>]
xautoclaim <stream> <group> <consumer> <idle> <edge> [count <count>] [justid]
xinfo stream <stream> [full] [count <count>]
xinfo groups <stream>
xinfo consumers <stream> <group>
""".strip().splitlines()

WORDS = {
    "group": ["g", "g", "g", "h"],
    "consumer": ["ann", "bob", ""],
    "length": ["0", "1", "5", "10", "20", "50", "50", "-1"],
    "idle": ["0", "0", "500000", "-1"],
}
LAST = str(2**64 - 1)
ODD_IDS = ["0", "0-0", "-", "1-", "x", f"1-{LAST}", f"{LAST}0", "01-+1", "1-2-3"]
# Redis 7.2 miscounts these after entries have been trimmed or deleted. Redis 7.4 and this server do not.
PROGRESS = {b"entries-read", b"lag"}
TIMES = {b"idle", b"inactive", b"seen-time", b"active-time"}


def identifier(rng: random.Random, kind: str, step: int) -> str:
    """An ID near those that were added lately: the milliseconds rise with the number of commands so far."""
    if rng.random() < 0.03:
        return rng.choice(ODD_IDS)
    if kind == "newid":
        return f"{step // 25 + 1}{rng.choice(['-*', '-*', '-*', '-*', '-2', ''])}"
    if kind == "edge" and rng.random() < 0.5:
        return rng.choice("-+")
    text = f"{max(0, step // 25 + 1 - rng.randrange(10))}{rng.choice(['', '-0', '-1'])}"
    return "(" + text if kind == "edge" and rng.random() < 0.3 else text


def comparable(reply: Reply, ignored: set[bytes]) -> Reply:
    """A reply of XINFO or XPENDING without the values of `ignored`, and with times only roughly."""
    marker, content = reply
    if not isinstance(content, list):
        return reply
    parts = [comparable(part, ignored) for part in content]
    markers = "".join(part[0] for part in parts)
    for at, part in enumerate(parts):
        name = parts[at - 1][1] if at % 2 and parts[at - 1][0] == "$" else None
        is_delivery_time = markers in ("$$::", "$::") and at == len(parts) - 2
        if name in ignored and part[0] != "$":
            parts[at] = (":", None)
        elif part[0] == ":" and (name in TIMES or is_delivery_time):
            parts[at] = (":", b"-1" if part[1] == b"-1" else b"long" if 500_000 < int(part[1]) < 10**9 else b"other")
    return marker, parts
