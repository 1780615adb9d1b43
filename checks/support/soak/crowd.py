"""Clients with good and bad habits. They spend most of their time waiting, so thousands cost little CPU."""

import asyncio
import contextlib
import random
import socket
import struct
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable

from dialects import LARGE, MEDIUM, SIZES, SMALL, Exchange
from targets import MIB, PATIENCE_SECONDS, Server

# How long an HTTP connection may be idle.
IDLE_TIMEOUT_SECONDS = 75
LONGEST_REST_SECONDS = 50
# Beyond the 60 s after which a peer that takes no output is dropped.
LONGEST_STAY_SECONDS = 150


class Client:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.loop = asyncio.get_running_loop()
        self.asked_at = time.monotonic()

    async def send(self, data: bytes) -> None:
        await self.loop.sock_sendall(self.socket, data)

    async def expect(self, exchange: Exchange, reply: bytearray) -> None:
        """Reads into `reply` until it is whole."""
        while not exchange.is_answered_by(reply):
            received = await self.loop.sock_recv(self.socket, 1 << 16)
            if not received:
                raise ConnectionError(f"the server closed the connection after {len(reply)} bytes of a reply")
            reply += received

    async def hears_end_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while await self.loop.sock_recv(self.socket, 1 << 16):
                    pass
                return True
        return False


class Crowd:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.random = random.Random(1)
        self.visits: Counter[str] = Counter()
        self.exchanges = 0
        self.longest_wait_seconds = 0.0

    @contextlib.asynccontextmanager
    async def connect(self, is_narrow: bool = False) -> AsyncIterator[Client]:
        with self.server.new_socket() as connection:
            connection.setblocking(False)
            if is_narrow:
                # Otherwise the two kernels would hold megabytes for this client before the server noticed anything.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
            async with asyncio.timeout(PATIENCE_SECONDS):
                await asyncio.get_running_loop().sock_connect(connection, self.server.address)
            yield Client(connection)

    def any_exchange(self) -> Exchange:
        return self.server.dialect(self.random.choices(SIZES, weights=(90, 9, 1))[0])

    async def be_served(self, client: Client, half_close: bool = False) -> None:
        exchange, began = self.any_exchange(), time.monotonic()
        idle_seconds, client.asked_at = began - client.asked_at, began
        assert idle_seconds < IDLE_TIMEOUT_SECONDS - 5, f"the client is starved of CPU, and was idle for {idle_seconds:.0f} s"
        async with asyncio.timeout(PATIENCE_SECONDS):
            await client.send(exchange.request)
            if half_close:
                client.socket.shutdown(socket.SHUT_WR)
            await client.expect(exchange, bytearray())
        self.exchanges += 1
        self.longest_wait_seconds = max(self.longest_wait_seconds, time.monotonic() - began)

    async def rest(self, client: Client) -> None:
        """Counts from the last request, as the server does, however late this process saw the answer."""
        await asyncio.sleep(client.asked_at + self.random.uniform(0.5, 1) * LONGEST_REST_SECONDS - time.monotonic())

    async def behave(self) -> None:
        async with self.connect() as client:
            for _ in range(self.random.randint(1, 3)):
                await self.be_served(client)
                await self.rest(client)
            await self.be_served(client, half_close=self.random.random() < 0.3)

    async def reset(self) -> None:
        """Resets the connection in the middle of a request, or with a reply on its way."""
        async with self.connect() as client:
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            await self.be_served(client)
            await self.rest(client)
            request = self.any_exchange().request
            await client.send(request[: self.random.choice([len(request), len(request) // 2])])

    async def trickle(self) -> None:
        request = self.server.dialect(SMALL).request
        async with self.connect() as client:
            with contextlib.suppress(ConnectionError):
                for at in range(LONGEST_STAY_SECONDS // 12):
                    await client.send(request[at : at + 1])
                    if await client.hears_end_within(self.random.uniform(8, 16)):
                        return

    async def say_nothing(self) -> None:
        async with self.connect() as client:
            await client.hears_end_within(self.random.uniform(0.2, 1) * LONGEST_STAY_SECONDS)

    async def never_read(self) -> None:
        size = self.random.choice([MEDIUM, LARGE])
        requests = b"".join(self.server.dialect(size).request for _ in range(MIB // 2 // size))
        stay = self.random.uniform(0.3, 1) * LONGEST_STAY_SECONDS
        async with self.connect(is_narrow=True) as client:
            with contextlib.suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(stay):
                    await client.send(requests)
                    del requests
                    await asyncio.Future()

    async def member(self, delay_seconds: float) -> None:
        """Keeps one connection open, with a new habit each time. It raises if good behaviour is not served."""
        habits: dict[Callable[[], Awaitable[None]], int] = {
            self.behave: 50,
            self.reset: 30,
            self.trickle: 10,
            self.say_nothing: 7,
            self.never_read: 3,
        }
        await asyncio.sleep(delay_seconds)
        while True:
            [habit] = self.random.choices(list(habits), list(habits.values()))
            self.visits[habit.__name__] += 1
            await habit()

    @contextlib.asynccontextmanager
    async def gathered(self, size: int, over_seconds: float) -> AsyncIterator[list[asyncio.Task[None]]]:
        members = [asyncio.create_task(self.member(over_seconds * index / size)) for index in range(size)]
        try:
            yield members
        finally:
            for member in members:
                member.cancel()
            await asyncio.gather(*members, return_exceptions=True)
