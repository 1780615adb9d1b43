"""What a site file's features cost `eddyline serve`, and whether reloading it loses requests."""

import contextlib
import itertools
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from harness.closed_loop import ROUND_SECONDS, Load, arguments_for, cpu_ns
from harness.field import LOAD_CPU, URING, program, started
from harness.race import Rows, is_wanted, race
from servers import Server, free_port, serving

ONE, IN_TURN = "One site, one file", "One site, 1,024 files in turn"
HOSTS = [f"site-{number:04}.example.org" for number in range(1024)]
RELOADS = 100


def site(host: str, keys: str = "") -> str:
    """A site with a folder of its own."""
    return f'[[site]]\nhosts = "{host}"\n[[site.route]]\nfiles = "www/{host}"\n{keys}\n'


def request(host: str, path: str = "/4k") -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: {host}\r\nAccept: */*\r\nUser-Agent: yardstick\r\n\r\n".encode()


class Case(NamedTuple):
    site_file: str
    requests: list[bytes]
    beside: str = ONE


GUARDS = 'allow = "127.0.0.0/8"\nrate_limit = "1000000000/s"\nmax_body = "1 MB"'
FIRST, ALL_SITES = HOSTS[0], "".join(map(site, HOSTS))
CASES = {
    ONE: Case(site(FIRST), [request(FIRST)]),
    "1,024 sites, one file": Case(ALL_SITES, [request(HOSTS[500])]),
    "Allowed addresses, a rate limit and a body limit": Case(site(FIRST, GUARDS), [request(FIRST)]),
    "An access log": Case('access_log = "/dev/null"\n' + site(FIRST), [request(FIRST)]),
    IN_TURN: Case('[[site]]\nroute.files = "www"', [request(FIRST, f"/{host}/4k") for host in HOSTS], IN_TURN),
    "1,024 sites in turn, with a file each": Case(ALL_SITES, list(map(request, HOSTS)), IN_TURN),
}


def sites() -> Rows:
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        for host in [*HOSTS, "127.0.0.1"]:
            Path("www", host).mkdir(parents=True)
            Path("www", host, "4k").write_bytes(os.urandom(4096))
        time.sleep(2)  # Files this new are not cached.
        yield from costs()
        if is_wanted("reloads"):
            yield reloads()


def command(name: str, text: str, port: int) -> list[str]:
    Path(name).write_text(f"listen = {port}\n{text}")
    return ["taskset", "-c", "0", "env", *program(f"serve --config {name}")[URING].split()]


def costs() -> Rows:
    with contextlib.ExitStack() as stack:
        field = {}
        for index, (name, case) in enumerate(CASES.items()):
            folder, port = Path(str(index)), free_port()
            folder.mkdir()
            server = stack.enter_context(
                serving(command(f"{index}.toml", case.site_file, port), port, subprocess.DEVNULL)
            )
            field[name] = (server, arguments_for(Load(case.requests), folder))
        for result in race("A file of 4 KiB", field, lambda contender: cpu_ns(*contender, ROUND_SECONDS)):
            for name, case in CASES.items():
                beside = f"{result.lead(case.beside, name) - 1:+.1%} CPU" if case.beside != name else ""
                yield {"Case": name, "Result": f"{result.figure(name):,.0f} ns a request", "Beside one site": beside}


def reloads() -> dict[str, str]:
    """Each reload changes a header, and adds or removes a listener, while h2load asks for a file and a relayed one."""
    with (
        started({URING: program("serve www/127.0.0.1 --listen {port}")[URING]}, cpus="1") as back_end,
        open("log", "w+") as log,
    ):
        port, extra = free_port(), free_port()
        text = site("127.0.0.1", f'[[site.route]]\npath = "/api"\nproxy = "http://127.0.0.1:{back_end[URING].port}/"')
        urls = [f"http://127.0.0.1:{port}{path}" for path in ("/4k", "/api/4k")]
        with serving(command("site.toml", text, port), port, log.fileno()) as server:
            asked, answered, done = 0, 0, 0
            for flags in itertools.cycle(["--h1 -c 64", "-c 8 -m 8"]):
                words = [*LOAD_CPU, "h2load", "-n", "30000", *flags.split(), *urls]
                with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as load:
                    while load.poll() is None and done < RELOADS:
                        done += 1
                        listen = [port, extra][: 1 + done % 2]
                        Path("site.toml").write_text(f"listen = {listen}\n{text}headers.x-round = {done}")
                        reload(server, done)
                    asked, answered = asked + 30_000, answered + int(re.findall(r"(\d+) 2xx", load.communicate()[0])[0])
                if done == RELOADS:
                    break
    lost = f"{asked - answered:,} of {asked:,} requests lost"
    return {"Case": f"{RELOADS} reloads under load", "Result": lost, "Beside one site": ""}


def reload(server: Server, count: int) -> None:
    server.process.send_signal(signal.SIGHUP)
    while (said := Path("log").read_text()).count("reloaded the") < count:
        if "cannot reload" in said:
            raise SystemExit(said)
        time.sleep(0.02)
