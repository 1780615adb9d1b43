"""What a site file's features cost `eddyline serve`, and whether reloading it loses requests."""

import itertools
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from harness.field import LOAD_CPU, URING, Line, configuration_of, pinned, program, running, started, with_site_file
from harness.loads import Load, get
from harness.race import Cells, Rows, is_wanted, race, scaled
from harness.web import make_site
from servers import Server, free_port

ONE, IN_TURN = "One site, one file", "One site, 1,024 files in turn"
HOSTS = [f"site-{number:04}.example.org" for number in range(1024)]


def site(host: str, keys: str = "") -> str:
    """A site with a folder of its own."""
    return f'[[site]]\nhosts = "{host}"\n[[site.route]]\nfiles = "www/{host}"\n{keys}\n'


def request(host: str, path: str = "/4k") -> bytes:
    return get(path, host=host)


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
    """What a site file's features cost on io_uring, for a file of 4 KiB, and whether reloading it loses requests."""
    make_site({f"{host}/4k": os.urandom(4096) for host in [*HOSTS, "127.0.0.1"]})
    yield from costs()
    if is_wanted("reloads"):
        yield reloads(scaled(100))


def serving_site(text: str) -> Line:
    return with_site_file(f"listen = {{port}}\n{text}")[URING]


def costs() -> Rows:
    with started({name: serving_site(case.site_file) for name, case in CASES.items()}) as servers:
        field = {name: (Load(case.requests), servers[name]) for name, case in CASES.items()}
        for result in race("A file of 4 KiB", field, lambda contender: Load.cpu_ns(*contender)):
            for name, case in CASES.items():
                beside = f"{result.lead(case.beside, name) - 1:+.1%} CPU" if case.beside != name else ""
                yield {"Case": name, "Result": f"{result.figure(name):,.0f} ns a request", "Beside one site": beside}


def reloads(count: int) -> Cells:
    """Each reload changes a header, and adds or removes a listener, while h2load asks for a file and a relayed one."""
    with running(program("serve www/127.0.0.1 --listen {port}")[URING], LOAD_CPU) as back_end, open("log", "w") as log:
        text = site("127.0.0.1", f'[[site.route]]\npath = "/api"\nproxy = "http://127.0.0.1:{back_end.port}/"')
        with running(serving_site(text), stderr=log.fileno()) as server:
            ports, urls = (
                [server.port, free_port()],
                [f"http://127.0.0.1:{server.port}{path}" for path in ("/4k", "/api/4k")],
            )
            batch, asked, answered, done = scaled(30_000), 0, 0, 0
            for flags in itertools.cycle(["--h1 -c 64", "-c 8 -m 8"]):
                words = pinned(LOAD_CPU, "h2load", "-n", batch, *flags.split(), *urls)
                with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as load:
                    while load.poll() is None and done < count:
                        done += 1
                        listen = ports[: 1 + done % 2]
                        configuration_of(server.port).write_text(f"listen = {listen}\n{text}headers.x-round = {done}")
                        reload(server, done)
                    asked, answered = asked + batch, answered + int(re.findall(r"(\d+) 2xx", load.communicate()[0])[0])
                if done == count:
                    break
    lost = f"{asked - answered:,} of {asked:,} requests lost"
    return {"Case": f"{count} reloads under load", "Result": lost, "Beside one site": ""}


def reload(server: Server, count: int) -> None:
    server.process.send_signal(signal.SIGHUP)
    while (said := Path("log").read_text()).count("reloaded the") < count:
        if "cannot reload" in said:
            raise SystemExit(said)
        time.sleep(0.02)
