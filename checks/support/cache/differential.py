"""Sends the same seeded commands to two servers, and compares their replies and keyspace notifications."""

import argparse
import random
import shlex

import grammar
import sessions
import stream_grammar
from resp import Command, Connection, Reply
from servers import free_port, serving

# Without a name in this table, a reply must be the same to the byte.
UNORDERED = {"keys", "hkeys", "hvals", "smembers", "sinter", "sunion", "sdiff", "spop"}
RANDOM = {"hrandfield", "srandmember", "zrandmember"}
CLOCKED = {"ttl": 5, "pttl": 5000, "expiretime": 5, "pexpiretime": 5000}
CLOCKED |= {f"h{name}": slack for name, slack in CLOCKED.items()}
BLOCKING = {"blpop", "brpop", "blmove", "brpoplpush", "blmpop", "bzpopmin", "bzpopmax", "bzmpop", "xread", "xreadgroup"}
PACKING = ["hash-max-listpack-entries", "set-max-intset-entries", "set-max-listpack-entries",
           "zset-max-listpack-entries", "list-max-listpack-size", "stream-node-max-entries"]
BATCH = 50
# For each batch, so many commands on users, functions or tracking follow, one at a time.
SESSION_STEPS = 5


def shape(reply: Reply) -> object:
    marker, content = reply
    return marker, [shape(part) for part in content] if isinstance(content, list) else content is None


def unordered(reply: Reply, group: int) -> object:
    marker, content = reply
    if not isinstance(content, list):
        return reply
    return marker, sorted(content[start : start + group] for start in range(0, len(content), group))


def by_value(reply: Reply) -> Reply:
    """Spells scores one way. Redis prints -0, and the scores in ZSCAN, differently for each encoding of a set."""
    marker, content = reply
    if isinstance(content, list):
        return marker, [by_value(part) for part in content]
    try:
        return marker, repr(float(content) + 0.0).encode()
    except (TypeError, ValueError):
        return reply


def agree(name: str, ours: Reply, theirs: Reply, ignored: set[bytes]) -> bool:
    if name in ("xinfo", "xpending"):
        ours, theirs = stream_grammar.comparable(ours, ignored), stream_grammar.comparable(theirs, ignored)
    if name == "zscan" or (name.startswith(("z", "bz")) and "b'-0'" in repr([ours, theirs])):
        ours, theirs = by_value(ours), by_value(theirs)
    if ours == theirs or "-" in (ours[0], theirs[0]):
        return ours == theirs
    if name in RANDOM:
        return shape(ours) == shape(theirs)
    if name in CLOCKED and isinstance(ours[1], list):
        return all(agree(name, *pair, ignored) for pair in zip(ours[1], theirs[1], strict=True))
    if name in CLOCKED:
        return min(int(ours[1]), int(theirs[1])) > 0 and abs(int(ours[1]) - int(theirs[1])) <= CLOCKED[name]
    if name.endswith("scan"):
        group = 2 if name in ("hscan", "zscan") else 1
        return ours[1][0] == theirs[1][0] and unordered(ours[1][1], group) == unordered(theirs[1][1], group)
    group = 2 if name == "hgetall" else 1
    return name in UNORDERED | {"hgetall"} and unordered(ours, group) == unordered(theirs, group)


def with_preparation(command: Command) -> list[Command]:
    """The commands to send for one. The last reply is the one to compare."""
    if command[0] in BLOCKING:
        # In a transaction it cannot wait.
        return [["multi"], command, ["exec"]]
    if command[0].startswith("sort"):
        # Redis's SORT fails if an earlier command left ERANGE in errno. Reading a valid float clears that.
        return [["zadd", "absent", "xx", "1.5", "member"], command]
    return [command]


class Server:
    def __init__(self, port: int) -> None:
        self.client, self.listener = Connection(port), Connection(port)
        self.listener.run("psubscribe", "__key*", "end")
        self.listener.read()
        # The servers pack entries differently, so only a limit on their number gives the same chunks.
        self.client.run("config", "set", "stream-node-max-bytes", "0")

    def configure(self, seed: int) -> None:
        """Seeds take turns at both protocols, and at packed and unpacked collections."""
        self.client.run("config", "set", "notify-keyspace-events", "KA")
        self.client.run("hello", str(2 + seed % 2))
        for setting in PACKING:
            self.client.run("config", "set", setting, "3" if seed // 2 % 2 else "128")
        self.client.run("config", "set", "hll-sparse-max-bytes", "300" if seed // 2 % 2 else "3000")

    def run(self, commands: list[Command]) -> tuple[list[Reply], list[Reply]]:
        """The replies and the notifications."""
        groups = [with_preparation(command) for command in commands]
        replies = iter(self.client.pipeline(command for group in groups for command in group))
        last_replies = [[next(replies) for _ in group][-1] for group in groups]
        self.client.run("publish", "end", "")
        events = [self.listener.read()]
        while events[-1][1][2] != ("$", b"end"):
            events.append(self.listener.read())
        return last_replies, events


def first_difference(ours: Server, theirs: Server, seed: int, batches: range, is_7_4: bool, is_8: bool = False) -> str | None:
    """Runs a seed's batches. The first of all starts with no keys, and later ones go on with those that are there."""
    rng = random.Random(seed + (batches.start << 32))
    for server in (ours, theirs):
        if batches.start == 0:
            server.client.run("flushall")
        server.configure(seed)
    # It takes many commands on one stream to build up groups and pending entries, so some seeds have no others.
    templates = stream_grammar.TEMPLATES + (grammar.FIELD_TEMPLATES if is_7_4 else grammar.TEMPLATES) * (seed % 5 != 4)
    # Redis 8 words many of its errors anew, so it gets only commands that are well formed.
    make, templates = (grammar.well_formed, grammar.REDIS_8_TEMPLATES) if is_8 else (grammar.command, templates)
    # Redis keeps a chunk that an exact trim has emptied. Trimming with `~` still compares where chunks end.
    ignored = {b"radix-tree-keys", b"radix-tree-nodes"} | (set() if is_7_4 else stream_grammar.PROGRESS)
    for start in range(batches.start * BATCH, batches.stop * BATCH, BATCH):
        commands = [make(rng, templates, step) for step in range(start, start + BATCH)]
        (our_replies, our_events), (their_replies, their_events) = ours.run(commands), theirs.run(commands)
        for command, our_reply, their_reply in zip(commands, our_replies, their_replies):
            if not agree("scan" if command[-1] == "novalues" else command[0], our_reply, their_reply, ignored):
                return f"{command}\n  ours:   {our_reply}\n  theirs: {their_reply}"
        if is_8:
            # For MSETEX, Redis tells of a key's deadline before its value.
            our_events, their_events = sorted(our_events), sorted(their_events)
        for our_event, their_event in zip(our_events, their_events):
            if our_event != their_event:
                return f"notifications\n  ours:   {our_event}\n  theirs: {their_event}"
    return None


def argument_parser(description: str, seeds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("ours", type=shlex.split, help="the command that starts the server under test")
    parser.add_argument("theirs", type=shlex.split, help="the command that starts Redis")
    parser.add_argument("--7.4", dest="is_7_4", action="store_true", help="compare only what follows Redis 7.4")
    parser.add_argument("--seeds", type=int, default=seeds)
    return parser


def main() -> None:
    parser = argument_parser(__doc__, seeds=40)
    parser.add_argument("--8", dest="is_8", action="store_true", help="compare only the writes that follow Redis 8")
    parser.add_argument("--batches", type=int, default=100, help=f"of {BATCH} commands, for each seed")
    args = parser.parse_args()
    our_port, their_port, flags = free_port(), free_port(), ["--bind", "127.0.0.1", "--save", "", "--port"]
    with serving([*args.ours, *flags, str(our_port)], our_port), serving([*args.theirs, *flags, str(their_port)], their_port):
        ours, theirs, failures = Server(our_port), Server(their_port), 0
        for seed in range(args.seeds):
            difference = first_difference(ours, theirs, seed, range(args.batches), args.is_7_4, args.is_8)
            if not difference and not args.is_7_4 and not args.is_8:
                difference = sessions.first_difference(our_port, their_port, seed, args.batches * SESSION_STEPS)
            if difference:
                print(f"seed {seed}: {difference}")
                failures += 1
    print(f"{args.seeds - failures} of {args.seeds} seeds agree, over {args.batches * BATCH} commands each")
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
