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

from harness.closed_loop import ROUND_SECONDS, Load, arguments_for, cpu_ns
from harness.field import LOAD_CPU, URING, program, started
from harness.race import Rows, is_wanted, race
from servers import Server, free_port, serving

BASE = "One site"
HOSTS = [f"site-{number:04}.example.org" for number in range(1024)]
RELOADS = 100


def site(host: str, keys: str = "") -> str:
    return f'[[site]]\nhosts = "{host}"\n[[site.route]]\nfiles = "www"\n{keys}\n'


def load_on(hosts: list[str]) -> Load:
    fields = "Accept: */*\r\nUser-Agent: yardstick"
    return Load([f"GET /4k HTTP/1.1\r\nHost: {host}\r\n{fields}\r\n\r\n".encode() for host in hosts])


GUARDS = 'allow = "127.0.0.0/8"\nrate_limit = "1000000000/s"\nmax_body = "1 MB"'
# Each case's site file, and the hosts that are asked for in turn.
CASES = {
    BASE: (site(HOSTS[0]), HOSTS[:1]),
    "1,024 sites, one asked for": ("".join(map(site, HOSTS)), HOSTS[500:501]),
    "1,024 sites, asked for in turn": ("".join(map(site, HOSTS)), HOSTS),
    "Allowed addresses, a rate limit and a body limit": (site(HOSTS[0], GUARDS), HOSTS[:1]),
    "An access log": ('access_log = "/dev/null"\n' + site(HOSTS[0]), HOSTS[:1]),
}


def sites() -> Rows:
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        Path("www").mkdir()
        Path("www/4k").write_bytes(os.urandom(4096))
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
        for index, (case, (text, hosts)) in enumerate(CASES.items()):
            folder, port = Path(str(index)), free_port()
            folder.mkdir()
            server = stack.enter_context(serving(command(f"{index}.toml", text, port), port, subprocess.DEVNULL))
            field[case] = (server, arguments_for(load_on(hosts), folder))
        for result in race("A file of 4 KiB", field, lambda contender: cpu_ns(*contender, ROUND_SECONDS)):
            for case in CASES:
                beside = f"{result.lead(BASE, case) - 1:+.1%} CPU"
                yield {"Case": case, "Result": f"{result.figure(case):,.0f} ns a request", "Beside one site": beside}


def reloads() -> dict[str, str]:
    """Each reload changes a header, and adds or removes a listener, while h2load asks for a file and a relayed one."""
    with started({URING: program("serve www --listen {port}")[URING]}, cpus="1") as back_end, open("log", "w+") as log:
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
