"""Random commands on users, functions and tracking, which take several connections, and how to compare their results.

A template is in the language of `grammar`, after the name of the connection that sends it: `admin` is the default
user, `app` is a user whose rules change, and `listener` is subscribed to the invalidations that `app` may redirect.
Templates that are joined by `;` run in that order.

The templates steer clear of two faults of Redis 7.2: a failed AUTH in a transaction gets no reply, and NOLOOP misses a
script's writes under BCAST. FLUSHALL follows the end of tracking, since a server may or may not forget what was read.
"""

import random
from contextlib import ExitStack

import grammar
from resp import Command, Connection, Reply

ACCESS = """
admin acl setuser app|app|other {<rule>}
admin acl setuser app {<grant>}
admin acl setuser app|other (+get [~a)]
admin acl getuser app|other|nobody
admin acl list|users
admin acl deluser other|nobody|default
admin acl dryrun app|other get|set|lpush|publish|sort|nothing <name> [<name>]
admin acl log [1|3|reset|x]
app acl whoami
app auth app one|two
app get|del|incr|getdel|type <name>
app set|append|copy|rename <name> <name>
app set <name> 1 get
app mget|exists {<name>}
app publish|spublish <name> text
app sort <name> [by a*|nosort] [store <name>]
app select 0|1
app config get maxmemory
app eval|eval_ro <script> 1 <name> <name>
admin acl setuser app +@transaction; app multi; app get|incr <name>; admin acl setuser app <loss>; app exec
"""

FUNCTIONS = """
admin function load [replace] <library>
admin function load replace <library>
admin function delete one|two|three
admin function list [withcode] [libraryname o*|t*|x]
admin function stats|kill
admin function flush sync|async|x|x|x
admin function restore <dump> [flush|append|replace|x]
admin fcall|fcall_ro read|write|shared|READ|draw 1|1|1|0|3|-1 <name> 7|a
app fcall|fcall_ro read|write|shared 1 <name> 7|a
admin acl setuser app <grant>|resetkeys
admin get|del <name>
"""

TRACKING = """
app client tracking on [optin|optout] [noloop] [redirect <listener>]
app client tracking on bcast [prefix a|b|ab] [prefix b|c] [noloop] [redirect <listener>]
app client tracking on [redirect 999999] [prefix a]
app client tracking off; admin flushall
app client caching yes|no
app client trackinginfo|getredir
app get|strlen|exists|type <name>
app mget {<name>}
app eval_ro <script> 1 <name> <name>
admin eval <script> 1 <name> <name>
app multi; app get <name>; app set|append <name> 1; app get <name>; app exec
app set|append <name> 1
admin set|append|rename <name> <name>
admin mset {<name> 1}
admin del {<name>}
admin expire <name> 0|9999
admin flushall|flushdb|dbsize|dbsize
"""


def library(name: str, *functions: tuple[str, str, str]) -> str:
    return f"#!lua name={name}\n" + "".join(
        f"redis.register_function{{function_name='{function}', flags={{{flags}}}, "
        f"callback=function(keys, args) {body} end}}\n"
        for function, flags, body in functions
    )


READ, WRITE = "return redis.call('get', keys[1])", "return redis.call('incrby', keys[1], args[1])"
DRAW = "math.randomseed(#keys) return {math.random(100), math.random(-5, 2^30), tostring(math.random())}"
GRANTS = ["+@all", "+@read", "+@write", "+eval", "+@transaction", "~*", "~a*", "%R~b*", "%W~b*", "&*", "&a*"]
grammar.WORDS |= {
    "name": ["a", "a1", "ab", "b", "b1", "c"],
    "grant": GRANTS,
    "loss": ["-get", "-@write", "resetkeys", "on", "on"],
    "rule": [
        *GRANTS, "on", "off", ">one", ">two", "<one", "nopass", "resetpass", "#00", "reset", "resetkeys", "allkeys",
        "resetchannels", "allchannels", "nocommands", "-@all", "-@write", "-@dangerous", "+get", "-get", "+set",
        "+config|get", "-config|set", "+acl", "+select|0", "+nothing", "+@nothing", "%X~a", "(+set ~c)",
        "(+@read %R~a*)", "(+publish &b)", "clearselectors", "bogus",
    ],
    "script": [
        "return redis.call('get', KEYS[1])", "return redis.pcall('set', ARGV[1], 1)",
        "return redis.call('exists', ARGV[1])", "return redis.acl_check_cmd('set', KEYS[1], 1)",
    ],
    "library": [
        library("one", ("read", "'no-writes'", READ), ("write", "", WRITE)),
        library("one", ("read", "", READ), ("shared", "'no-writes'", WRITE)),
        library("two", ("shared", "'allow-oom'", WRITE), ("draw", "'no-writes', 'allow-stale'", DRAW)),
        library("three", ("read", "'bogus'", READ)), library("three", ("a-b", "", READ)), library("three"),
        library("three", ("twice", "", READ), ("twice", "", READ)), library("a-b", ("other", "", READ)),
        "#!other name=three\n", "#!lua\n", "return 1",
    ],
    # Each server has its own words for these two.
    "listener": ["<listener>"],
    "dump": ["<dump>"],
}
SCENARIOS = [text.strip().splitlines() for text in (ACCESS, FUNCTIONS, TRACKING)]
# In ACL LOG, these depend on the clock, the socket or the seeds before.
VARYING = {b"age-seconds", b"client-info", b"entry-id", b"timestamp-created", b"timestamp-last-updated"}


class Session:
    """The three connections to one server, for one seed."""

    def __init__(self, stack: ExitStack, port: int, protocol: int) -> None:
        self.connections = {name: stack.enter_context(Connection(port)) for name in ("admin", "app", "listener")}
        admin, app, listener = self.connections.values()
        for line in ("flushall", "function flush", "acl deluser app other", "acl log reset"):
            admin.run(*line.split())
        admin.run("config", "set", "notify-keyspace-events", "")
        admin.run("acl", "setuser", "app", "on", ">one", "~*", "&*", "+@all")
        admin.run("function", "load", grammar.WORDS["library"][2])
        self.words = {"<dump>": admin.run("function", "dump")[1], "<listener>": listener.run("client", "id")[1]}
        admin.run("hello", str(protocol))
        app.run("hello", str(protocol), "auth", "app", "one")
        listener.run("subscribe", "__redis__:invalidate")

    def run(self, sender: str, command: Command) -> object:
        """The reply, and the invalidations that each connection then has."""
        pushed: dict[str, list[Reply]] = {name: [] for name in self.connections}

        def exchange(name: str, words: Command) -> Reply:
            [reply] = self.connections[name].pipeline([words])
            while reply[0] == ">" or (name == "listener" and reply[1][0] == ("$", b"message")):
                pushed[name].append(reply)
                reply = self.connections[name].read()
            return reply

        reply = exchange(sender, [self.words.get(word, word.encode()).decode("latin-1") for word in command])
        # Broadcasts go out at the end of a turn, which the next exchange waits for. Those to `app` come before its
        # next reply, since a PING of its own would use up CLIENT CACHING.
        exchange("admin", ["ping"])
        exchange("listener", ["ping"])
        return self.comparable(command, reply), {name: invalidated(messages) for name, messages in pushed.items()}

    def comparable(self, command: Command, reply: Reply) -> object:
        marker, content = reply
        if not isinstance(content, list):
            is_id = command[0] in ("client", "exec") and reply == (":", self.words["<listener>"])
            return "<listener>" if is_id else reply
        parts = [self.comparable(command, part) for at, part in enumerate(content) if not is_varying(content, at)]
        # Libraries and their functions are listed in the order of a hash table.
        is_unordered = command[:2] == ["function", "list"] and all(isinstance(part[1], list) for part in content)
        return marker, sorted(parts, key=repr) if is_unordered else parts


def is_varying(fields: list[Reply], at: int) -> bool:
    return at % 2 == 1 and isinstance(fields[at - 1][1], bytes) and fields[at - 1][1] in VARYING


def invalidated(messages: list[Reply]) -> list[object]:
    """The keys, in any order and any number to a message. `None` stands for all keys."""
    lists = [message[1][-1][1] for message in messages]
    return sorted((key for keys in lists for key in (keys if isinstance(keys, list) else [None])), key=repr)


def first_difference(our_port: int, their_port: int, seed: int, steps: int) -> str | None:
    rng, templates = random.Random(seed), SCENARIOS[seed % len(SCENARIOS)]
    with ExitStack() as stack:
        # Only RESP3 has pushes, so it gets three seeds in four.
        ours, theirs = (Session(stack, port, 3 if seed % 4 else 2) for port in (our_port, their_port))
        history: list[str] = []
        pending: list[str] = []
        for step in range(steps):
            pending = pending or rng.choice(templates).split("; ")
            sender, template = pending.pop(0).split(" ", 1)
            command = grammar.well_formed(rng, [template], step)
            history.append(f"{sender} {command}")
            our_result, their_result = ours.run(sender, command), theirs.run(sender, command)
            if our_result != their_result:
                return "\n    ".join(history[-6:]) + f"\n  ours:   {our_result}\n  theirs: {their_result}"
    return None
