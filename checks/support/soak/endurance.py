"""Servers under a crowd, out of descriptors, and told to stop while they are busy."""

import asyncio
import contextlib
import socket
import statistics
import time

from crowd import Crowd
from dialects import SIZES
from targets import MIB, PATIENCE_SECONDS, Server, Target, comes_true, serving

CROWD_SIZE = 9000
# Tables keep the size that the crowd gave them, and one live block can hold a 4 MiB page of mimalloc's.
KEPT_BYTES = 24 * MIB
SHUTDOWN_DEADLINE_SECONDS = 25


def warm_up(server: Server) -> int:
    """Starts whatever starts lazily. Returns how many descriptors the server then holds at rest."""
    for size in SIZES * 2:
        with server.connect() as client:
            server.exchange(client, size)
    # The web server keeps files open for a second.
    time.sleep(3)
    return server.descriptors()


def expect_descriptors(server: Server, count: int) -> None:
    assert comes_true(lambda: server.descriptors() <= count), f"{server.descriptors()} descriptors, from {count}"


def churn(target: Target, seconds: float) -> str:
    async def run(crowd: Crowd) -> list[int]:
        open_counts, arrival_seconds, began = [], min(45, seconds / 3), time.monotonic()
        async with crowd.gathered(CROWD_SIZE, arrival_seconds) as members:
            while (elapsed := time.monotonic() - began) < seconds:
                await asyncio.sleep(5)
                for member in filter(asyncio.Task.done, members):
                    member.result()
                if elapsed > arrival_seconds:
                    open_counts.append(server.descriptors() - descriptors)
        return open_counts

    with serving(target) as server:
        descriptors, memory, crowd = warm_up(server), server.resident_bytes("RssAnon"), Crowd(server)
        held = statistics.median_low(asyncio.run(run(crowd)))
        assert held > 0.9 * CROWD_SIZE, f"the server held only {held} connections"
        expect_descriptors(server, descriptors)
        comes_true(lambda: server.resident_bytes("RssAnon") < memory + KEPT_BYTES, 2 * PATIENCE_SECONDS)
        after = server.resident_bytes("RssAnon")
        report = (
            f"{held} held, {crowd.visits.total()} opened, {crowd.exchanges} answers, the slowest in "
            f"{crowd.longest_wait_seconds:.2f} s; {server.cpu_ns() / 1e9:.1f} s of CPU; {memory / MIB:.1f} MiB before, "
            f"{server.resident_bytes('VmHWM') / MIB:.0f} at the peak, {after / MIB:.1f} after"
        )
        assert after < memory + KEPT_BYTES, f"memory did not return: {report}"
        warm_up(server)
        return report


def is_admitted_to_cache(client: socket.socket) -> bool:
    client.sendall(b"PING\r\n")
    reply = client.recv(100)
    assert reply in (b"+PONG\r\n", b"-ERR max number of clients reached\r\n"), f"PING was answered with {reply!r}"
    return reply == b"+PONG\r\n"


def descriptor_limit(target: Target) -> str:
    """Twice as many clients as there are descriptors. Those inside are served, and the rest when room is made.

    The web server refuses the rest instead, because it keeps half of its descriptors for files. The cache refuses
    clients past `maxclients` with an error.
    """
    limit, seconds = 256, 5
    with serving(target, caps=[f"--nofile={limit}"]) as server, contextlib.ExitStack() as stack:
        descriptors = warm_up(server)
        clients = [stack.enter_context(server.connect()) for _ in range(2 * limit)]
        time.sleep(1)
        inside = server.descriptors() - descriptors
        assert limit / 2 <= inside < limit, f"{inside} connections were accepted"
        cpu_before = server.cpu_ns()
        time.sleep(seconds)
        share = (server.cpu_ns() - cpu_before) / 1e9 / seconds
        assert share < 0.05, f"the server spins, on {share:.0%} of a core"
        served = 0
        for index, client in enumerate(clients):
            if target.program == "serve" and index >= inside:
                assert not client.recv(1), "a client past the limit was not refused"
            elif target.program != "kv" or is_admitted_to_cache(client):
                server.exchange(client, SIZES[index % len(SIZES)])
                served += 1
            client.close()
        assert served >= limit / 2, f"only {served} clients were served"
        expect_descriptors(server, descriptors)
        return f"{inside} of {len(clients)} inside, on {share:.1%} of a core; {served} were served"


def sigterm(target: Target) -> str:
    """No reply is cut short, every request from before the signal is answered, and the server ends well in time."""
    signalled = False

    async def keep_asking(crowd: Crowd) -> None:
        async with crowd.connect() as client:
            while True:
                exchange, reply, is_owed = crowd.any_exchange(), bytearray(), False
                try:
                    await client.send(exchange.request)
                    is_owed = not signalled
                    await client.expect(exchange, reply)
                except ConnectionError as error:
                    # The cache's exchange is two commands, and a shutdown may come between them.
                    assert signalled and not is_owed and reply in (b"", b"+OK\r\n"), f"a reply was lost: {error}"
                    return
                crowd.exchanges += 1

    async def run(crowd: Crowd) -> float:
        nonlocal signalled
        async with crowd.gathered(1000, over_seconds=2), asyncio.TaskGroup() as askers:
            await asyncio.sleep(2)
            for _ in range(100):
                askers.create_task(keep_asking(crowd))
            await asyncio.sleep(1)
            signalled, began = True, time.monotonic()
            server.process.terminate()
            status = await asyncio.to_thread(server.process.wait, SHUTDOWN_DEADLINE_SECONDS + 5)
            assert status == 0, f"the server ended with status {status}"
            return time.monotonic() - began

    with serving(target) as server:
        crowd = Crowd(server)
        seconds = asyncio.run(run(crowd))
        return f"{crowd.exchanges} whole answers; it ended after {seconds:.1f} s"
