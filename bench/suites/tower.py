"""axum and tonic on eddyline."""

from harness.field import Field, on_both_drivers, service
from harness.loads import H2load, Load, races
from harness.race import Rows

from .http import PLAIN


def health_checks(calls: int, flags: str, has_tls: bool = False) -> H2load:
    """gRPC calls with an empty message."""
    headers = ["content-type: application/grpc", "te: trailers"]
    return H2load(["/grpc.health.v1.Health/Check"], calls, flags, body=bytes(5), headers=headers, has_tls=has_tls)


def both_hosts(name: str) -> Field:
    return on_both_drivers(service(name)) | {"its own server": service(f"{name}-on-tokio")}


def tower() -> Rows:
    """The same axum router and the same tonic service, on eddyline and on their own servers."""
    yield from races(
        both_hosts("axum"), {"axum, one at a time": Load(PLAIN), "axum, 16 pipelined": Load(PLAIN, depth=16)}
    )
    calls = {
        "tonic, one at a time": health_checks(20_000, "-c 32 -m 1"),
        "tonic, 32 streams": health_checks(50_000, "-c 32 -m 32"),
    }
    yield from races(both_hosts("tonic"), calls)
