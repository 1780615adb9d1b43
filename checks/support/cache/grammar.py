"""Random commands on data. In a template, a|b is a choice, [x] is optional, {x} repeats and <x> is a kind of word.

The templates steer clear of three faults of Redis 7.2: LSET cuts its index to 32 bits, BITFIELD saturates the lowest
64-bit integer upwards, and a BITFIELD that grows a string but fails every write reports no change.
"""

import random
import re

import stream_grammar

TEMPLATES = """
get|getdel|strlen|incr|decr <string>
set <string> <value> [nx|xx] [get] [keepttl] [ex|px <ttl>]
set <string> <value> exat|pxat <future>
setnx|getset|append <string> <value>
setex|psetex <string> <ttl> <value>
getex <string> [persist] [exat|pxat <time>]
mget {<string>}
mset|msetnx {<string> <value>}
incrby|decrby <string> <integer>
incrbyfloat <string> <float>
getrange|substr <string> <index> <index>
setrange <string> <offset> <value>
setbit <string> <offset> 0|1|1|2
getbit <string> <offset>
bitcount <string> [<index> <index>] [bit|byte]
bitpos <string> 0|1 [<index>] [<index>] [bit|byte]
bitop and|or|xor|not <string> {<string>}
bitfield|bitfield_ro <string> {get <field> <offset>|#1|#3}
bitfield <string> incrby u1 0 1 overflow wrap|sat|fail {set|incrby <field> <offset>|#1|#3 <amount>}
del|unlink|exists|touch {<key>}
type|ttl|pttl|expiretime|pexpiretime|persist <key>
expire|pexpire <key> <ttl>
expireat|pexpireat <key> <time> [nx|xx] [gt|lt]
rename|renamenx <key> <key>
copy <key> <key> [db 0|1|16] [replace]
move <key> 0|1|16
select 0|0|0|1
dbsize
keys <pattern>
scan 0 count 9999 [match <pattern>] [type string|list|set|zset|stream|HASH|other]
hset|hmset <hash> {<member> <value>}
hset <hash> {<member> <value>} {<member> <value>}
hsetnx <hash> <member> <value>
hget|hexists|hstrlen <hash> <member>
hmget|hdel <hash> {<member>}
hlen|hgetall|hkeys|hvals <hash>
hincrby <hash> <member> <integer>
hincrbyfloat <hash> <member> <float>
hrandfield <hash> [<count>] [withvalues]
hscan <hash> 0 count 9999 [match <pattern>]
lpush|rpush <list> {<member>} {<member>} {<member>}
lpush|rpush|lpushx|rpushx <list> {<member>}
lpop|rpop <list> [<count>]
llen <list>
lindex <list> <index>
lset <list> <count> <member>
lrem <list> <index> <member>
lrange|lrange|ltrim <list> <index> <index>
linsert <list> before|after <member> <member>
lpos <list> <member> [rank <index>] [count <count>] [maxlen <count>]
lmove <list> <list> left|right left|right
rpoplpush <list> <list>
lmpop 2 <list> <list> left|right [count <count>]
blpop|brpop {<list>} <timeout>
blmove <list> <list> left|right left|right <timeout>
brpoplpush <list> <list> <timeout>
blmpop <timeout> 2 <list> <list> left|right [count <count>]
sadd <set> {<member>} {<member>} {<member>}
sadd|srem|smismember <set> {<member>}
sadd <set> {<integer>}
sismember <set> <member>
scard|smembers <set>
smove <set> <set> <member>
spop <set> 0|9999|-1
srandmember <set> [<count>]
sinter|sunion|sdiff {<set>}
sinterstore|sunionstore|sdiffstore <set> {<set>}
sintercard 2|2|2|0|3 <set> <set> [limit <count>]
sscan <set> 0 count 9999 [match <pattern>]
zadd <zset> {<score> <member>} {<score> <member>} {<score> <member>}
zadd <zset> [nx|xx] [gt|lt] [ch] [incr] {<score> <member>}
zincrby <zset> <score> <member>
zrem|zmscore <zset> {<member>}
zscore <zset> <member>
zcard <zset>
zrank|zrevrank <zset> <member> [withscore]
zcount|zremrangebyscore <zset> <bound> <bound>
zremrangebyrank <zset> <index> <index>
zrange|zrevrange <zset> <index> <index> [rev] [withscores]
zrange <zset> <bound> <bound> byscore [rev] [limit <index> <index>] [withscores]
zrangebyscore|zrevrangebyscore <zset> <bound> <bound> [withscores] [limit <index> <index>]
zrangestore <zset> <zset> <index> <index> [byscore] [rev] [limit <index> <index>]
zpopmin|zpopmax <zset> [<count>]
zmpop 2 <zset> <zset> min|max [count <count>]
bzpopmin|bzpopmax {<zset>} <timeout>
bzmpop <timeout> 2 <zset> <zset> min|max [count <count>]
zrandmember <zset> [<count>] [withscores]
zunion|zinter|zdiff 2 <zset> <zset>|<set> [weights <score> <score>] [aggregate sum|min|max] [withscores]
zunionstore|zinterstore|zdiffstore <zset> 2|2|2|0|3 <zset> <zset>|<set> [weights <score> <score>] [aggregate min|max]
zintercard 2 <zset> <zset>|<set> [limit <count>]
zscan <zset> 0 count 9999 [match <pattern>]
zadd lex {0 <member>} {0 <member>}
zlexcount|zremrangebylex lex <lex> <lex>
zrangebylex|zrevrangebylex lex <lex> <lex> [limit <index> <index>]
zrange lex <lex> <lex> bylex [rev] [limit <index> <index>] [withscores]
lcs <string> <string> [len] [idx] [minmatchlen <count>] [withmatchlen]
set text0|text1 <text>
lcs text0 text1 [len] [idx] [minmatchlen <count>] [withmatchlen]
pfadd <sketch> [{<member>}]
pfadd <sketch> {<degrees>} {<degrees>} {<degrees>} {<degrees>} {<degrees>} {<degrees>}
pfcount|pfmerge {<sketch>}
get sketch0|sketch1|sketch2
sort|sort_ro <list>|<set>|<zset> [limit <index> <index>] [asc|desc] [by string*|hash*->a] [{get <lookup>}]
sort <list>|<set>|<zset> [limit <index> <index>] [asc|desc] [alpha] [by nosort] [{get <lookup>}] store sorted
lpush ranked 0|1|2 <member>
sort ranked [asc|desc] alpha by string*|hash*->a store sorted
lrange sorted 0 -1
geoadd <geo> [nx|xx] [ch] {<degrees> <degrees> <member>} {<degrees> <degrees> <member>}
geopos|geohash <geo> {<member>}
geodist <geo> <member> <member> [<unit>]
geosearch <geo> fromlonlat <degrees> <degrees> byradius <distance> <unit> [asc|desc] [count <count>] [any] [withcoord]
geosearch <geo> frommember <member> bybox <distance> <distance> <unit> asc|desc [withdist] [withhash] [withcoord]
geosearchstore <geo> <geo> frommember <member> byradius <distance> <unit> [count <count>] [withhash]
geosearchstore nearby <geo> fromlonlat <degrees> <degrees> bybox <distance> <distance> <unit> [storedist]
georadius|georadius_ro <geo> <degrees> <degrees> <distance> <unit> [withdist] [desc] [store|storedist nearby]
georadiusbymember|georadiusbymember_ro <geo> <member> <distance> <unit> [withcoord] [count <count>] [store nearby]
zrange nearby 0 -1
""".strip().splitlines()

# Redis has had these since 7.4. The other commands on hashes keep or clear the fields' deadlines.
FIELD_TEMPLATES = [template for template in TEMPLATES if template.split()[1:2] == ["<hash>"]] + """
hexpire|hpexpire <hash> <ttl> [nx|xx] fields 2|2|2|0|3 <member> <member>
hexpireat|hpexpireat <hash> <fieldtime> [nx|xx|gt|lt] fields 3 <member> <member> <member>
httl|hpttl|hexpiretime|hpexpiretime|hpersist <hash> fields 3|3|3|0|2 <member> <member> <member>
hscan <hash> 0 count 9999 novalues
rename|copy <hash> <hash>
""".strip().splitlines() * 3

# The writes of Redis 8 and Valkey 9, and enough older ones to give them data and to show it. Where Redis ends a trim to a
# length with ACKED depends on its chunks, so those trim to an ID.
REDIS_8_TEMPLATES = """
msetex 2 <string> <value> <string> <value> [nx|xx] [keepttl] [pxat <future>]
set <string> 1|2|3 [ifeq|ifne 1|2] [get]
set <string> 1|2|3 ifdeq|ifdne 7324dc1e7e9474f0|7324dc1e7e9474f1|short
delex <string> [ifeq|ifne 1|2]
digest|get|pexpiretime <string>
bitop diff|diff1|andor|one <string> {<string>}
hset <hash> {<member> <value>}
hgetdel <hash> fields 2 <member> <member>
xadd <stream> <newid> a <value>
xadd <stream> keepref|delref maxlen 20|50 <newid> a <value>
xtrim <stream> minid <id> keepref|delref|acked
xgroup create <stream> <group> 0 mkstream
xreadgroup group <group> <consumer> count 1|2|3 streams <stream> >
xdelex <stream> [keepref|delref|acked] ids 2 <id> <id>
xackdel <stream> <group> [keepref|delref|acked] ids 2 <id> <id>
xpending <stream> <group>
xrange <stream> - +
""".strip().splitlines()

TYPES = ["string", "hash", "list", "set", "zset", "stream"]
KEYS = [f"{kind}{number}" for kind in TYPES for number in range(3)]
EXTREMES = [str(2**63 - 1), str(-(2**63)), str(2**63), "01", "1.5"]
SMALL = [str(number) for number in range(-9, 20)]
FUTURE = [str(4 * 10**12 + number) for number in range(4)]
SCORES = [*SMALL, "0.1", "-2.5", "5e2", "1e20", "1e-7", "123456789.125", "inf", "-inf", "+inf", "nan", "1e999"]
MEMBERS = [*SMALL[5:20], *"abcdefgh", "", "\0\xff\r\n", "m" * 23, "n" * 70, "o" * 300]
WORDS = {
    **{kind: KEYS[3 * index : 3 * index + 3] * 40 + KEYS for index, kind in enumerate(TYPES)},
    **stream_grammar.WORDS,
    "key": KEYS,
    "member": MEMBERS,
    "value": [*MEMBERS, *EXTREMES, "0.25", "\xff" * 20, "\0" * 20],
    "integer": [*SMALL, *EXTREMES],
    "amount": [*SMALL, "127", "-128", "255", "70000", str(2**62), str(-(2**62))],
    "float": [*SMALL[:12], "0.1", "-0.2", "1000.1", "5e3", "1e40", "1e-30", ".5", "inf", "nan", "1e9999", " 1"],
    "score": SCORES,
    "bound": [*SCORES, *(f"({score}" for score in SCORES), *["-inf", "+inf"] * 10],
    "lex": [*"-+" * 10, *(bracket + member for bracket in "([" for member in MEMBERS), "a"],
    "index": [*SMALL, *["0", "-1"] * 8, "100", "-100", *EXTREMES],
    "count": [*SMALL[6:15], "100", "-20"],
    "offset": [*SMALL[8:], "63", "64", "200", str(2**32)],
    "field": ["u1", "u4", "i5", "i8", "u8", "i16", "u63", "i64", "u64"],
    "ttl": ["500000", "900000", "0", "-1", *EXTREMES],
    "future": [*FUTURE, "0"],
    "time": [*FUTURE, "1", "0"],
    "fieldtime": ["9000000000500", "9000000000501", "60000000000", "60000000001", "1", "0", "-1"],
    "timeout": ["0", "1", "0.5", "-1", "x"],
    "text": ["".join(random.Random(seed).choices("abc", k=seed * 7)) for seed in range(30)],
    "sketch": ["sketch0", "sketch1", "sketch2"] * 40 + KEYS,
    "lookup": ["#", "string*", "hash*->a", "hash*->", "nothing"],
    "geo": ["geo0", "geo1"] * 40 + ["string0"],
    "degrees": [f"{random.Random(seed).gauss(0, 10 ** (seed % 3 - 1)) + 40:.7f}" for seed in range(3000)] + ["86", "x"],
    "distance": ["0", "0.5", "3", "20", "150", "900", "-1"],
    "unit": ["m", "km", "km", "KM", "mi", "ft", "yd"],
    "pattern": ["*", "*1", "?", "[a-d]", "[^s]*", "s*[01]", "\\a", "*t*"],
}


def word_of(rng: random.Random, kind: str, step: int) -> str:
    return rng.choice(WORDS[kind]) if kind in WORDS else stream_grammar.identifier(rng, kind, step)


def well_formed(rng: random.Random, templates: list[str], step: int) -> list[str]:
    """A command from one of the templates. `step` is the number of commands before it."""
    template = re.sub(r"\[(.*?)]", lambda part: part[1] * (rng.random() < 0.4), rng.choice(templates))
    template = re.sub(r"{(.*?)}", lambda part: f"{part[1]} " * rng.randint(1, 3), template)
    choices = (rng.choice(token.split("|")) for token in template.split())
    return [word_of(rng, word[1:-1], step) if word.startswith("<") else word for word in choices]


def command(rng: random.Random, templates: list[str], step: int) -> list[str]:
    """A command that is usually well formed."""
    words = well_formed(rng, templates, step)
    # Spoilt, SPOP, the scans and the SORT of a set could be well formed and have no single right answer.
    may_spoil = not words[0].endswith(("spop", "scan")) and (not words[0].startswith("sort") or words[1] == "ranked")
    if rng.random() < 0.1 and may_spoil:
        # Spoil one word: drop it and the rest, replace it, or put another before it. Ranges of members are
        # defined only where all scores are equal, and ties in SORT only for a list, so both keep their key.
        at = rng.randint(2 if words[1:2] in (["lex"], ["ranked"]) else 1, len(words))
        words[at:] = rng.choice([[], ["bogus", *words[at + 1 :]], ["bogus", *words[at:]]])
    return words
