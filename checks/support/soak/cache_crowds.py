"""Crowds of the cache's clients. Each client stays within its own limits, while together they ask for over 1 GiB."""

from cache_rig import Rig, send, withstands_each
from dialects import bulk, command
from targets import MIB, Target

KIB = 1 << 10


def names(owner: int, count: int, size: int) -> list[bytes]:
    return [(b"%d:%d:" % (owner, number)).ljust(size, b"x") for number in range(count)]


def unfinished_commands(rig: Rig) -> None:
    rig.crowd(70, command(b"SET", b"key", bytes(16 * MIB))[:-10])


def open_transactions(rig: Rig) -> None:
    rig.crowd(70, command(b"MULTI") + command(b"SET", b"key", bytes(MIB)) * 16)


def commands_behind_blocked_ones(rig: Rig) -> None:
    rig.crowd(70, command(b"BLPOP", b"nothing", b"0") + command(b"EXISTS", bytes(MIB)) * 16)


def awaited_keys(rig: Rig) -> None:
    rig.crowd(70, lambda owner: command(b"BLPOP", *names(owner, 2000, 4 * KIB), b"0"))


def watched_keys(rig: Rig) -> None:
    rig.crowd(70, lambda owner: command(b"WATCH", *names(owner, 2000, 4 * KIB)))


def subscriptions(rig: Rig) -> None:
    rig.crowd(70, lambda owner: command(b"SUBSCRIBE", *names(owner, 2000, 4 * KIB)))


def tracked_keys(rig: Rig) -> None:
    tracking = command(b"HELLO", b"3") + command(b"CLIENT", b"TRACKING", b"ON")
    rig.crowd(70, lambda owner: tracking + command(b"EXISTS", *names(owner, 250, 64 * KIB)))


def tracked_prefixes(rig: Rig) -> None:
    rig.crowd(600, lambda owner: command(b"CLIENT", b"TRACKING", b"ON", b"BCAST", b"PREFIX", *names(owner, 1, 1000 * KIB)))


def unread_replies(rig: Rig) -> None:
    """A script keeps the server busy while the requests arrive, so that one turn of its loop finds them all."""
    rig.run(b"RPUSH", b"list", *[bytes(4 * KIB)] * 2048)
    clients = rig.crowd(200, b"")
    rig.client().sendall(command(b"EVAL", b"for i = 1, 2e7 do end", b"0"))
    for client in clients:
        send(client, command(b"LRANGE", b"list", b"0", b"-1"))
    rig.settle()


def replies_that_repeat_a_value(rig: Rig) -> None:
    rig.run(b"SET", b"key", bytes(4 * KIB))
    rig.run(b"SADD", b"set", bytes(4 * KIB))
    count = 240_000
    rig.crowd(1, b"*%d\r\n" % (count + 1) + bulk(b"MGET") + bulk(b"key") * count)
    rig.crowd(1, command(b"MULTI") + command(b"GET", b"key") * count + command(b"EXEC"))
    rig.crowd(1, command(b"SRANDMEMBER", b"set", b"-%d" % (count // 2)))


def unread_values_that_are_replaced(rig: Rig) -> None:
    for _ in range(70):
        rig.run(b"SET", b"key", bytes(16 * MIB))
        rig.client().sendall(command(b"GET", b"key"))


def unread_messages(rig: Rig) -> None:
    rig.crowd(160, lambda owner: command(b"SUBSCRIBE", b"%d" % owner))
    for owner in list(range(160)) * 7:
        rig.run(b"PUBLISH", b"%d" % owner, bytes(MIB))


def unread_monitors(rig: Rig) -> None:
    rig.crowd(200, command(b"MONITOR"))
    for _ in range(100):
        rig.bystander.pipeline([("exists", "x" * 1000)] * 64)


def scripts(rig: Rig) -> None:
    rig.crowd(20, lambda owner: b"".join(command(b"EVAL", b"return #'%s'" % it, b"0") for it in names(owner, 20, MIB)))
    rig.crowd(2, command(b"EVAL", b"local all = {} for i = 1, 2000 do all[i] = string.rep('x', 1e6) .. i end", b"0"))
    assert rig.run(b"EVAL", b"return 1", b"0") == b"1"
    rig.run(b"SCRIPT", b"FLUSH")


def logged_commands_and_refusals(rig: Rig) -> None:
    rig.run(b"CONFIG", b"SET", b"slowlog-log-slower-than", b"0")
    fail = b"return redis.error_reply(ARGV[1])"
    for name in names(0, 130, 4 * MIB):
        rig.bystander.pipeline([("auth", name.decode(), "wrong"), ("exists", name.decode())])
    rig.bystander.pipeline(("eval", fail.decode(), "0", name.decode()) for name in names(0, 2000, 100))


def values_to_free(rig: Rig) -> None:
    rig.run(b"SADD", b"set", *names(0, 4000, 4 * KIB))
    rig.crowd(10, (command(b"COPY", b"set", b"copy") + command(b"UNLINK", b"copy")) * 10)


TROUBLES = [
    unfinished_commands,
    open_transactions,
    commands_behind_blocked_ones,
    awaited_keys,
    watched_keys,
    subscriptions,
    tracked_keys,
    tracked_prefixes,
    unread_replies,
    replies_that_repeat_a_value,
    unread_values_that_are_replaced,
    unread_messages,
    unread_monitors,
    scripts,
    logged_commands_and_refusals,
    values_to_free,
]
# With I/O threads, input and output also wait in the queues between the threads.
THREADED = [open_transactions, unread_replies, unread_messages]


def cache_crowds(target: Target) -> str:
    return withstands_each(target, [(it, []) for it in TROUBLES] + [(it, ["--io-threads", "3"]) for it in THREADED])
