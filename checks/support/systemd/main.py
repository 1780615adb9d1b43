"""`main.py EDDYLINE`: the units of packaging/, as root in a network namespace that has only loopback."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from resp import Connection
from servers import serving
from service import Service, installed, wait_until

# systemd scores a unit's exposure from 0 to 100. One without hardening gets 96.
MAX_EXPOSURE = 20
LARGE = bytes(range(251)) * 8000


def systemd_accepts(service: Service) -> None:
    pages = service.root / "man"
    subprocess.run([service.unit.words("ExecStart")[0], "man", pages / "man1"], check=True)
    verify = ["systemd-analyze", "verify", service.file]
    verified = subprocess.run(verify, env=os.environ | {"MANPATH": str(pages)}, capture_output=True, check=False)
    # A setting that systemd does not know is only a warning.
    assert (verified.returncode, verified.stderr) == (0, b""), verified.stderr
    score = ["systemd-analyze", "security", "--offline=true", f"--threshold={MAX_EXPOSURE}", service.file]
    print(subprocess.check_output(score, text=True).splitlines()[-1])


def the_filter_bites(service: Service) -> None:
    """Each probe works without the unit's restrictions, and fails with them."""
    probes = {
        "import os; os.setpriority(os.PRIO_PROCESS, 0, 19)": -signal.SIGSYS,
        "import socket; socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)": 1,
        "import mmap; mmap.mmap(-1, 1, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)": 1,
        "pass": 0,
    }
    for code, status in probes.items():
        command = ["/usr/bin/python3", "-c", f"import sys; sys.stderr = None; {code}"]
        subprocess.run(command, check=True, user="nobody", cwd="/")
        assert service.spawn(command).wait() == status, code


def curl(url: str, *flags: str) -> bytes:
    return subprocess.check_output(["curl", "-sS", "--fail", "--max-time", "60", "--noproxy", "*", *flags, url])


def uses_its_driver(service: Service, process: subprocess.Popen[bytes]) -> None:
    has_ring = any("io_uring" in os.path.realpath(link) for link in Path(f"/proc/{process.pid}/fd").iterdir())
    assert has_ring == (service.environment["EDDYLINE_DRIVER"] == "uring")


def web_server_works(service: Service) -> None:
    root = service.root
    www, settings, log = root / "srv/www", root / "etc/eddyline-web", root / "var/log/eddyline-web/access.log"
    www.mkdir(parents=True)
    (www / "index.html").write_text("home " * 1000)
    (www / "large.bin").write_bytes(LARGE)
    site, first_site = settings / "site.toml", service.packaged("site.toml")
    site.write_text(first_site)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout key.pem"
    names = "-out cert.pem -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    subprocess.run(f"{request} {names}".split(), cwd=settings, check=True, capture_output=True)
    (settings / "key.pem").chmod(0o644)
    trust = ("--cacert", str(settings / "cert.pem"))

    back_end = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "--directory", str(www), "3000"]
    with serving(back_end, 3000, stderr=subprocess.DEVNULL), service.running("--admin", "9000") as process:
        uses_its_driver(service, process)
        assert curl("http://localhost/large.bin") == LARGE
        assert curl("http://localhost/", "--compressed") == b"home " * 1000
        assert b"eddyline_http_responses_total" in curl("http://localhost:9000/metrics")

        site.write_text("lsiten = 80\n")
        assert not service.reload(process)
        site.write_text(f"""listen_tls = "0.0.0.0:443"
            {first_site}
            [[site]]
            hosts = "localhost"
            tls = {{ cert = "cert.pem", key = "key.pem" }}
            route = [{{ files = "{www}" }}, {{ path = "/app", proxy = "http://localhost:3000/" }}]
        """)
        assert service.reload(process)
        wait_until(lambda: b" 308" in curl("http://localhost/", "--head"))
        for version in "--http1.1", "--http2":
            for path in "large.bin", "app/large.bin":
                assert curl(f"https://localhost/{path}", version, *trust) == LARGE
        http3 = "gtlsclient -q --exit-on-all-streams-close --download=. 127.0.0.1 443 https://localhost/large.bin"
        subprocess.run(http3.split(), cwd=root, check=True, timeout=60)
        assert (root / "large.bin").read_bytes() == LARGE

        log.rename(log.with_suffix(".1"))
        process.send_signal(signal.SIGUSR1)
        wait_until(log.exists)
        curl("https://localhost/?rotated", *trust)
    assert "?rotated" in log.read_text()


def cache_works(service: Service) -> None:
    settings, replica_folder = service.root / "etc/eddyline-kv/kv.conf", service.root / "run/eddyline-kv"
    settings.write_text(service.packaged("kv.conf"))

    def reports(cache: Connection, *lines: str) -> bool:
        return set(lines) <= set(cache.run("INFO")[1].decode().split())

    with service.running("--io-threads", "2") as process, Connection(6379) as cache:
        uses_its_driver(service, process)
        cache.run("EVAL", "for key = 1, 5000 do redis.call('SET', key, cjson.encode({key})) end", "0")
        cache.run("SAVE")
        cache.run("BGSAVE")
        wait_until(lambda: reports(cache, "rdb_bgsave_in_progress:0", "rdb_last_bgsave_status:ok"))
        cache.run("CONFIG", "SET", "appendonly", "yes")
        rewritten = ("aof_rewrite_in_progress:0", "aof_rewrite_scheduled:0", "aof_last_bgrewrite_status:ok")
        wait_until(lambda: reports(cache, *rewritten))
        cache.run("BGREWRITEAOF")
        wait_until(lambda: reports(cache, *rewritten))
        cache.run("CONFIG", "REWRITE")
        assert "appendonly yes" in settings.read_text()

        flags = f"--port 6380 --dir {replica_folder} --logfile log --replicaof localhost 6379"
        with service.running(*flags.split()), Connection(6380) as replica:
            wait_until(lambda: reports(replica, "master_link_status:up"))
            cache.run("SET", "last", "write")
            assert cache.run("WAIT", "1", "60000") == (":", b"1")
            assert replica.run("DBSIZE") == (":", b"5001")

    # A password among the flags is blanked in the process's memory.
    with service.running("--requirepass", "secret") as process, Connection(6379) as cache:
        assert b"secret" not in Path(f"/proc/{process.pid}/cmdline").read_bytes()
        cache.run("AUTH", "secret")
        wait_until(lambda: reports(cache, "loading:0"))
        assert cache.run("MGET", "5000", "last") == ("*", [("$", b"[5000]"), ("$", b"write")])
        cache.run("FLUSHALL", "ASYNC")


def main(program: str) -> None:
    for name, works in ("eddyline-web", web_server_works), ("eddyline-kv", cache_works):
        with installed(program, name, "epoll") as service:
            systemd_accepts(service)
            the_filter_bites(service)
        print(f"ok: systemd accepts {name}, and its filter refuses what it should")
        for driver in "epoll", "uring":
            with installed(program, name, driver) as service:
                works(service)
            print(f"ok: {name} works under its filter on {driver}")


if __name__ == "__main__":
    main(sys.argv[1])
