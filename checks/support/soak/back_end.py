"""An application for the proxy to relay to. The last name of a request's path says how it behaves."""

import asyncio
import random
import socket
import sys

TEXT = random.Random(1).randbytes(32 << 10).hex().encode()
OK = b"HTTP/1.1 200 OK\r\n"
HEADS = {
    b"ok": OK + b"Content-Length: 2\r\n\r\nok",
    b"bytes": OK + b"Content-Type: application/octet-stream\r\n\r\n",
    b"text": OK + b"Content-Type: text/plain\r\n\r\n",
    b"events": OK + b"Content-Type: text/event-stream\r\n\r\n",
    b"tunnel": b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: flood\r\n\r\n",
    b"stall": b"",
}
ENDLESS = (b"bytes", b"text", b"tunnel")


class Application(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.has_room, self.is_endless, self.sent_pieces = transport, True, False, 0

    def data_received(self, data: bytes) -> None:
        name = data.split(b" ", 2)[1].rsplit(b"/", 1)[1]
        self.transport.write(HEADS[name])
        if name == b"stall":
            self.transport.pause_reading()
        self.is_endless = name in ENDLESS
        self.flood()

    def pause_writing(self) -> None:
        self.has_room = False

    def resume_writing(self) -> None:
        self.has_room = True
        asyncio.get_running_loop().call_soon(self.flood)

    def flood(self) -> None:
        while self.is_endless and self.has_room and not self.transport.is_closing():
            # Each piece differs from those before it, or compression would shrink the stream to nothing.
            self.sent_pieces += 1
            self.transport.write(TEXT.translate(random.Random(self.sent_pieces).randbytes(256)))


async def main(port: int) -> None:
    listener = socket.socket()
    # Small buffers keep the kernel from holding megabytes for each of thousands of connections.
    for option, value in [(socket.SO_REUSEADDR, 1), (socket.SO_SNDBUF, 16 << 10), (socket.SO_RCVBUF, 4 << 10)]:
        listener.setsockopt(socket.SOL_SOCKET, option, value)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    listener.bind(("127.0.0.1", port))
    server = await asyncio.get_running_loop().create_server(Application, sock=listener, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
