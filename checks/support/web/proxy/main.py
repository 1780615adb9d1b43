"""Runs the scenarios that are named, or all. Each starts its own servers, in a folder of its own."""

import contextlib
import hashlib
import itertools
import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

from servers import Server, free_port, serving
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

HERE = Path(__file__).resolve().parent
PROGRAM = Path(os.environ["EDDYLINE"]).resolve()
Stack = contextlib.ExitStack


def uvicorn(stack: Stack, *flags: str) -> Server:
    port = free_port()
    words = f"uvicorn applications:asgi --app-dir {HERE} --port {port} --lifespan off --log-level error".split()
    return stack.enter_context(serving([*words, *flags], port))


def proxy(stack: Stack, *routes: str) -> Server:
    port = free_port()
    Path("site.toml").write_text(
        f"listen = {port}\n[[site]]\n" + "".join(f"[[site.route]]\n{keys}\n" for keys in routes)
    )
    return stack.enter_context(serving([str(PROGRAM), "serve", "--config", "site.toml"], port))


def urls(*back_ends: Server) -> str:
    return f"proxy = {[f'http://127.0.0.1:{back_end.port}' for back_end in back_ends]}"


def client(server: Server) -> HTTPConnection:
    return HTTPConnection("127.0.0.1", server.port, timeout=60)


def post(connection: HTTPConnection, target: str, body: bytes | Iterable[bytes] = b"{}") -> tuple[int, str]:
    connection.request("POST", target, body)
    response = connection.getresponse()
    return response.status, response.read().decode()


def idle_closes(stack: Stack) -> str:
    """Each route has a pool of its own, and its pauses lie on either side of uvicorn's timeout."""
    back_end, count = uvicorn(stack, "--timeout-keep-alive", "1"), 40
    front = proxy(stack, *(f'path = "/{route}"\n{urls(back_end)}\ntimeout = {60 + route}' for route in range(count)))

    def visit(route: int) -> list[int]:
        connection, statuses = client(front), []
        for _ in range(6):
            statuses.append(post(connection, f"/{route}")[0])
            time.sleep(0.996 + route / 5000)
        return statuses

    with ThreadPoolExecutor(count) as threads:
        statuses = list(itertools.chain(*threads.map(visit, range(count))))
    assert set(statuses) == {200}, statuses
    return f"{len(statuses)} POSTs, none lost"


def requests(stack: Stack) -> str:
    front, path = proxy(stack, urls(uvicorn(stack))), "/c2ln=/https://cdn.example/a%7Eb"
    assert post(client(front), path) == (200, path)
    for target, status in {"/refuse": b"401", "/take": b"100"}.items():
        with socket.create_connection(("127.0.0.1", front.port)) as link:
            link.sendall(
                f"PUT {target} HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n".encode()
            )
            assert link.recv(999)[9:12] == status, target
    return "a path keeps its spelling, and uvicorn decides on 100 Continue"


def uploads(stack: Stack) -> str:
    port = free_port()
    words = f"gunicorn applications:wsgi --pythonpath {HERE} -b unix:app.sock -b 127.0.0.1:{port} --log-level error"
    gunicorn = stack.enter_context(serving(words.split(), port))
    stack.callback(gunicorn.process.wait)
    stack.callback(gunicorn.process.terminate)
    front = proxy(
        stack, 'proxy = "unix:app.sock"', 'path = "/all"\nproxy = "unix:app.sock"\nrequest_bodies = "gather_all"'
    )
    slow = stack.enter_context(socket.create_connection(("127.0.0.1", front.port)))
    slow.sendall(b"POST /all HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\n\r\nab")
    for chunks in ([b"name=", b"value"], [os.urandom(1 << 20)] * 50):
        assert post(client(front), "/", iter(chunks)) == (200, hashlib.sha256(b"".join(chunks)).hexdigest())
    slow.sendall(b"cd")
    assert slow.recv(999)[9:12] == b"200"
    return "gunicorn's one worker read 50 MiB of chunks while another upload stalled"


def shutdown(stack: Stack) -> str:
    front = proxy(stack, urls(uvicorn(stack)))
    events = client(front)
    events.request("GET", "/events")
    stream = events.getresponse()
    with connect(f"ws://127.0.0.1:{front.port}/", proxy=None) as websocket:
        front.process.terminate()
        with contextlib.suppress(ConnectionClosed):
            websocket.recv(timeout=10)
    assert (websocket.close_code, stream.read()) == (1001, b"data: 1\n\n")
    assert front.process.wait(timeout=10) == 0
    return "an event stream and a WebSocket ended in good order"


def kill(stack: Stack) -> str:
    back_ends, clients = [uvicorn(stack) for _ in range(3)], 12
    front, orders, is_over = proxy(stack, urls(*back_ends)), itertools.count(), threading.Event()

    def order() -> dict[str, int]:
        connection, statuses = client(front), {}
        while not is_over.is_set():
            number = str(next(orders))
            statuses[number] = post(connection, f"/order?{number}")[0]
        return statuses

    with ThreadPoolExecutor(clients) as threads:
        running = [threads.submit(order) for _ in range(clients)]
        time.sleep(2)
        back_ends[0].process.kill()
        time.sleep(2)
        is_over.set()
    statuses = {number: status for thread in running for number, status in thread.result().items()}
    begun = [Path(f"begun-{back_end.pid}").read_text().split() for back_end in back_ends]
    everywhere = list(itertools.chain(*begun))
    assert len(everywhere) == len(set(everywhere)), "an order ran twice"
    lost = {number for number, status in statuses.items() if status != 200}
    # A request that lies unread in the dead process's socket is lost too, since a reset does not say whether it was read.
    assert len(lost) <= clients and not lost & {*begun[1], *begun[2]}, lost
    return f"{len(lost)} of {len(statuses)} POSTs lost, of which the application had begun {len(lost & set(begun[0]))}"


for scenario in (idle_closes, requests, uploads, shutdown, kill):
    if scenario.__name__ in sys.argv[1:] or not sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), Stack() as servers:
            print(f"  {scenario.__name__}: {scenario(servers)}", flush=True)
