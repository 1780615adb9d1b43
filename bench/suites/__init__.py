"""Each suite fills one table of docs/reference/performance.md."""

from . import cache, cargo, commands, files, handshake, http, http3, persistence, relay, replication, sites, snapshots, sockets, toolbox

SUITES = {
    "echo": sockets.echo,
    "frames": sockets.frames,
    "http": http.http,
    "websocket": http.websocket,
    "overload": http.overload,
    "seda": http.seda,
    "tls": cargo.tls,
    "handshake": handshake.handshake,
    "files": files.files,
    "http3": http3.http3,
    "sites": sites.sites,
    "relay": relay.relay,
    "shed": relay.shed,
    "cache": cache.cache,
    "cache-persistence": persistence.persistence,
    "cache-pauses": commands.pauses,
    "cache-memory": commands.memory,
    "cache-commands": commands.commands,
    "cache-replication": replication.replication,
    "cache-snapshots": snapshots.snapshots,
    "proxy": toolbox.proxy,
    "chat": toolbox.chat,
    "tower": cargo.tower,
    "metrics": cache.metrics,
    "runtime": cargo.runtime,
    "services": cargo.services,
    "stage": cargo.stage,
    "stage-overload": cargo.stage_overload,
}
