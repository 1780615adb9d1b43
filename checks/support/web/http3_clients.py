"""`http3_clients.py EDDYLINE QUIC_ECHO`: other implementations' clients against `eddyline serve` and the example.

The current folder has `www/large.bin`, `cert.pem` and `key.pem`.
"""

import asyncio
import base64
import contextlib
import filecmp
import hashlib
import os
import random
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import DatagramFrameReceived, QuicEvent
from servers import free_port, serving

LARGE = Path("www/large.bin")
LOSS, PATIENCE_SECONDS = 0.05, 120
Address = tuple[str, int]


class Echo(BaseHTTPRequestHandler):
    """The back end, which answers an upload with its bytes."""

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Nat(asyncio.DatagramProtocol):
    """Relays for one client, loses some datagrams, and moves to another port after every 300 that the client sends."""

    def __init__(self, server_port: int) -> None:
        self.server_port, self.count, self.moves = server_port, 0, 0
        self.random, self.back = random.Random(1), None

    def connection_made(self, transport: asyncio.DatagramTransport) -> None:
        self.front = transport

    def datagram_received(self, data: bytes, client: Address) -> None:
        self.client, self.count = client, self.count + 1
        if self.count % 300 == 0:
            self.moving = asyncio.create_task(self.move())
        if self.random.random() >= LOSS:
            self.back.sendto(data)

    async def move(self) -> None:
        nat = self

        class Back(asyncio.DatagramProtocol):
            def datagram_received(self, data: bytes, _: Address) -> None:
                if nat.random.random() >= LOSS:
                    nat.front.sendto(data, nat.client)

        former, loop = self.back, asyncio.get_running_loop()
        self.back, _ = await loop.create_datagram_endpoint(Back, remote_addr=("127.0.0.1", self.server_port))
        if former:
            former.close()
            self.moves += 1


@contextlib.asynccontextmanager
async def behind_nat(port: int) -> AsyncIterator[int]:
    """Gives the port to use, and fails unless the server has seen the client's own port change."""
    nat = Nat(port)
    await nat.move()
    front, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: nat, local_addr=("127.0.0.1", 0))
    with contextlib.closing(front):
        yield front.get_extra_info("sockname")[1]
    nat.back.close()
    assert nat.moves > 0, "the port never changed"


class Http3Client(QuicConnectionProtocol):
    def __init__(self, *arguments: object, **keywords: object) -> None:
        super().__init__(*arguments, **keywords)
        self.http = H3Connection(self._quic)
        self.answers: dict[int, asyncio.Queue[HeadersReceived | DataReceived]] = {}

    def quic_event_received(self, event: QuicEvent) -> None:
        for part in self.http.handle_event(event):
            self.answers[part.stream_id].put_nowait(part)

    async def fetch(self, path: bytes, upload: bytes = b"") -> bytes:
        stream = self._quic.get_next_available_stream_id()
        parts = self.answers[stream] = asyncio.Queue()
        head = [(b":method", b"POST" if upload else b"GET"), (b":scheme", b"https"), (b":authority", b"localhost")]
        self.http.send_headers(stream, [*head, (b":path", path), (b"content-length", b"%d" % len(upload))])
        self.http.send_data(stream, upload, end_stream=True)
        self.transmit()
        part, body = await parts.get(), bytearray()
        assert (b":status", b"200") in part.headers, part.headers
        while not part.stream_ended:
            part = await parts.get()
            body += part.data
        return bytes(body)


class EchoClient(QuicConnectionProtocol):
    datagram = b""

    def quic_event_received(self, event: QuicEvent) -> None:
        if isinstance(event, DatagramFrameReceived):
            self.datagram = event.data
        super().quic_event_received(event)


def configuration(protocol: str) -> QuicConfiguration:
    return QuicConfiguration(
        alpn_protocols=[protocol], server_name="localhost", cafile="cert.pem", max_datagram_frame_size=1200
    )


async def aioquic(port: int) -> None:
    upload = os.urandom(1 << 20)
    async with (
        behind_nat(port) as near,
        connect("127.0.0.1", near, configuration=configuration("h3"), create_protocol=Http3Client) as client,
    ):
        transfers = asyncio.gather(client.fetch(b"/large.bin"), client.fetch(b"/echo", upload))
        # A server learns of a new port only from a packet, and a client that is downloading may have none to send.
        while not (await asyncio.wait([transfers], timeout=0.5))[0]:
            client._quic.send_ping(0)
            client.transmit()
        assert await transfers == [LARGE.read_bytes(), upload]


async def aioquic_echo(port: int) -> None:
    message = os.urandom(300_000)
    async with connect("127.0.0.1", port, configuration=configuration("echo"), create_protocol=EchoClient) as client:
        reader, writer = await client.create_stream()
        writer.write(message)
        writer.write_eof()
        assert await reader.read() == message
        while client.datagram != b"hello":
            client._quic.send_datagram_frame(b"hello")
            await client.ping()


def ngtcp2(port: int) -> None:
    """It loses packets itself, and moves to another port as a client that knows of the move does."""
    for path, upload in [("large.bin", []), ("echo", ["--http-method=POST", f"--data={LARGE}"])]:
        Path(path).unlink(missing_ok=True)
        faults = [f"--tx-loss={LOSS}", f"--rx-loss={LOSS}", "--change-local-addr=20ms"]
        flags = ["--quiet", "--exit-on-all-streams-close", "--download=.", *faults, *upload]
        command = ["gtlsclient", *flags, "127.0.0.1", str(port), f"https://localhost:{port}/{path}"]
        subprocess.run(command, check=True, timeout=PATIENCE_SECONDS)
        assert filecmp.cmp(path, LARGE, shallow=False), f"{path} differs"


def chromium(port: int) -> None:
    public_key = subprocess.check_output(["openssl", "pkey", "-in", "key.pem", "-pubout", "-outform", "der"])
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    command = [
        "chromium",
        *f"{flags} --disable-sync --no-proxy-server --enable-logging=stderr --user-data-dir=profile-{port}".split(),
        "--host-resolver-rules=MAP localhost 127.0.0.1, MAP * ~NOTFOUND",
        f"--ignore-certificate-errors-spki-list={base64.b64encode(hashlib.sha256(public_key).digest()).decode()}",
        # Otherwise it uses QUIC only with the certificates of public authorities. Port 1 forces nothing on the server's.
        "--origin-to-force-quic-on=localhost:1",
        *(["--no-sandbox"] if os.getuid() == 0 else []),
        f"https://localhost:{port}/",
    ]
    log, deadline = Path(f"chromium-{port}.log"), time.monotonic() + PATIENCE_SECONDS
    with log.open("w") as output, running(command, output):
        while "VERDICT" not in log.read_text(errors="replace") and time.monotonic() < deadline:
            time.sleep(0.2)
    assert "VERDICT passed" in log.read_text(errors="replace"), f"see {log.resolve()}"


@contextlib.contextmanager
def running(command: list[str], output: object) -> Iterator[None]:
    with subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield
        finally:
            process.terminate()


def main() -> None:
    eddyline, quic_echo = sys.argv[1:]
    back_end = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
    threading.Thread(target=back_end.serve_forever, daemon=True).start()
    flags = f"--tls-cert cert.pem --tls-key key.pem --proxy /echo=http://127.0.0.1:{back_end.server_port}".split()
    for driver in ["uring", "epoll"]:
        os.environ |= {"EDDYLINE_DRIVER": driver, "EDDYLINE_LOOPS": "4"}
        port = free_port()
        with serving([eddyline, "serve", "www", "--listen", f"127.0.0.1:{port}", *flags], port):
            ngtcp2(port)
            print(f"{driver}: ngtcp2 passed", flush=True)
            asyncio.run(asyncio.wait_for(aioquic(port), PATIENCE_SECONDS))
            print(f"{driver}: aioquic passed", flush=True)
            chromium(port)
            print(f"{driver}: Chromium passed", flush=True)
        port = free_port()
        with running([quic_echo, f"127.0.0.1:{port}", "cert.pem", "key.pem"], subprocess.DEVNULL):
            asyncio.run(asyncio.wait_for(aioquic_echo(port), PATIENCE_SECONDS))
            print(f"{driver}: aioquic passed with quic-echo", flush=True)


if __name__ == "__main__":
    main()
