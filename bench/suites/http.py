"""HTTP servers written on the framework."""

from harness.field import BOTH_CPUS, bun, example, floor, netty, node, on_both_drivers, ours_and, rust, service, started
from harness.loads import H2load, Load, get, idle_memory, post, races, races_on
from harness.race import Rows
from harness.web import make_site, records

PLAIN = [get("/plaintext")]
BROWSER = f"Accept-Encoding: gzip, deflate, br, zstd\r\nAccept-Language: en\r\nCookie: {'c' * 540}\r\n"
FASTEST = {"hyper": rust("hyper"), "may_minihttp": rust("may"), "ntex": rust("ntex"), "Bun": bun()}


def http() -> Rows:
    """The example `hello` on HTTP/1.1, through the router."""
    field = example("hello") | FASTEST
    others = {"actix": rust("actix"), "axum": rust("axum"), "Netty": netty("NettyPeer http"), "Node": node("http")}
    pipelined = Load(PLAIN, depth=16)
    with started(field | others | floor(len(PLAIN[0]), 115)) as servers:
        yield from races_on(servers, {"One at a time": Load(PLAIN), "16 pipelined": pipelined})
        for case, (offered, peers) in {
            "16 pipelined, a 700-byte head": (Load([get("/plaintext", BROWSER)], depth=16), FASTEST),
            "16 pipelined, JSON": (Load([get("/json")], depth=16), ["hyper", "ntex"]),
            "16 pipelined, async": (Load([get("/async")], depth=16), ["hyper", "ntex", "actix"]),
            "4 KiB posted and echoed": (Load([post("/echo", 4096)]), ["hyper"]),
            "1 MiB posted and echoed": (Load([post("/echo", 1 << 20)], connections=16), ["hyper"]),
            "A connection each": (H2load(["/plaintext"], 5000, "--h1 -c 32 -H connection:close"), ["hyper", "ntex"]),
        }.items():
            yield from races_on(ours_and(servers, *peers), {case: offered})
    yield from races(ours_and(field, "hyper"), {"16 pipelined, two loops": pipelined}, BOTH_CPUS)
    yield from idle_memory("Each of 10,000 idle connections", field, PLAIN[0])


def http2() -> Rows:
    """The example `hello` on HTTP/2 without TLS. A body that is posted is echoed."""
    small = {
        "32 streams": H2load(["/plaintext"], 100_000, "-c 32 -m 32"),
        "One at a time": H2load(["/plaintext"], 20_000, "-c 128 -m 1"),
    }
    posted = {
        "4 KiB posted, 8 streams": H2load(["/echo"], 20_000, "-c 16 -m 8", body=b"x" * 4096),
        "1 MiB posted, 2 streams": H2load(["/echo"], 256, "-c 8 -m 2", body=b"x" * (1 << 20)),
    }
    with started(example("hello") | {"hyper": rust("hyper-h2"), "ntex": rust("ntex-h2")}) as servers:
        yield from races_on(servers, small)
        yield from races_on(ours_and(servers, "hyper"), posted)


def bodies() -> Rows:
    """Responses that a task streams, and JSON that middleware compresses for each request, beside axum with tower-http.
    Both use the same gzip library at the same level."""
    make_site({"4k": records(4 << 10), "256k": records(256 << 10)})
    gzip = ["accept-encoding: gzip"]
    loads = {
        "Streamed, 64 chunks of 100 B": H2load(["/stream/64/100"], 4000, "--h1 -c 32"),
        "Streamed, 64 chunks of 16 KiB": H2load(["/stream/64/16384"], 480, "--h1 -c 16"),
        "4 KiB of JSON, gzipped": H2load(["/page/4k"], 4000, "--h1 -c 32", headers=gzip),
        "256 KiB of JSON, gzipped": H2load(["/page/256k"], 128, "--h1 -c 8", headers=gzip),
    }
    yield from races(on_both_drivers(service("bodies")) | {"axum": rust("axum-bodies")}, loads)


def seda() -> Rows:
    """What two shapes of server cost for `/add`, on 32 connections: `seda` has one stage for the application, and
    `seda-classic` has the textbook's four."""
    for name in ("seda", "seda-classic"):
        yield from races(example(name), {f"`{name}`": H2load(["/add?a=2&b=3"], 10_000, "--h1 -c 32")})
