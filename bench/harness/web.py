"""`eddyline serve`, nginx, h2o and HAProxy, set up alike to serve the folder `www` or to relay to a back end."""

import getpass
import json
import random
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

from .field import Line, configured, program

ECDSA_KEY = "ec -pkeyopt ec_paramgen_curve:P-256"
# The peers offer no HTTP/3 here either. With it, some replies would be longer by an `Alt-Svc`, which `load` cannot take.
TLS_FLAGS = "--tls-cert cert.pem --tls-key key.pem --no-http3"


def make_certificate(key: str = ECDSA_KEY) -> None:
    """Writes `cert.pem` and `key.pem`, and both in one file for HAProxy."""
    request = f"openssl req -x509 -newkey {key} -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    extensions = "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    subprocess.run(f"{request} {extensions}".split(), check=True, capture_output=True)
    Path("both.pem").write_text(Path("cert.pem").read_text() + Path("key.pem").read_text())


def make_site(files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        Path("www", name).parent.mkdir(parents=True, exist_ok=True)
        Path("www", name).write_bytes(content)
    subprocess.check_call(["sync", "--file-system", "www"])
    time.sleep(2)  # Files this new are not cached.


def records(size: int) -> bytes:
    """That many bytes of JSON like an API's, which gzip shrinks to about a fifth."""
    pick = random.Random(size)
    orders = [
        {"id": pick.getrandbits(24), "user": f"user{pick.randrange(5000)}@example.org", "paid": pick.random() < 0.8}
        for _ in range(size // 40)
    ]
    return json.dumps(orders).encode()[:size]


def file_servers(has_tls: bool = False) -> dict[str, Line]:
    www = Path("www").resolve()
    return program(f"serve www --listen {{port}} {TLS_FLAGS * has_tls}") | {
        "nginx": nginx(f"root {www}; gzip_static on;", has_tls),
        "h2o": h2o(f"file.dir: {www}, file.send-compressed: ON", has_tls),
    }


def proxies(back_port: int, has_tls: bool = False) -> dict[str, Line]:
    """Before an HTTP/1.1 back end. They relay WebSockets too, and stream uploads."""
    back = f"127.0.0.1:{back_port}"
    relay = """proxy_pass http://back; proxy_http_version 1.1; proxy_request_buffering off; client_max_body_size 0;
        proxy_set_header X-Forwarded-For $remote_addr;"""
    upgrade = "proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;"
    locations = f'location / {{ {relay} proxy_set_header Connection ""; }} location /ws {{ {relay} {upgrade} }}'
    return program(f"serve --listen {{port}} --proxy /=http://{back} {TLS_FLAGS * has_tls}") | {
        "nginx": nginx(locations, has_tls, back),
        "h2o": h2o(f'proxy.reverse.url: "http://{back}/", proxy.websocket: ON', has_tls),
        "HAProxy": haproxy(back, has_tls),
    }


def grpc_proxies(back_port: int) -> dict[str, Line]:
    """They end TLS, and speak HTTP/2 to the back end, which this h2o cannot."""
    back = f"127.0.0.1:{back_port}"
    return program(f"serve --listen {{port}} --proxy /=h2c://{back} {TLS_FLAGS}") | {
        "nginx": nginx("location / { grpc_pass grpc://back; }", has_tls=True, back=back),
        "HAProxy": haproxy(f"{back} proto h2", has_tls=True),
    }


def nginx(directives: str, has_tls: bool, back: str = "") -> Line:
    upstream = f"upstream back {{ server {back}; keepalive 1024; keepalive_requests 1000000000; }}" if back else ""
    configuration = f"""
user {getpass.getuser()}; daemon off; master_process off; pid {Path.cwd()}/{{port}}.pid; error_log stderr crit;
events {{ worker_connections 15000; }}
http {{
  access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000000; open_file_cache max=1000; http2 on;
  ssl_certificate cert.pem; ssl_certificate_key key.pem;
  {upstream}
  server {{ listen 127.0.0.1:{{port}} backlog=4096 {"ssl" * has_tls}; {directives} }}
}}"""
    return configured("nginx -e stderr -c", configuration)


def h2o(directives: str, has_tls: bool) -> Line:
    # With neverbleed another process would sign, and its CPU time would not be counted.
    tls = ", ssl: {certificate-file: cert.pem, key-file: key.pem, ocsp-update-interval: 0, neverbleed: OFF}"
    configuration = f"""
user: {getpass.getuser()}
num-threads: 1
max-connections: 15000
listen: {{host: 127.0.0.1, port: {{port}} {tls * has_tls}}}
hosts: {{default: {{paths: {{/: {{{directives}}}}}}}}}
"""
    return configured("h2o -c", configuration)


def haproxy(back: str, has_tls: bool = False, is_http: bool = True) -> Line:
    mode = "mode http\n  option forwardfor\n  http-reuse always" if is_http else "mode tcp\n  retries 0"
    configuration = f"""
global
  nbthread 1
  maxconn 4096
listen front
  {mode}
  timeout connect 5s
  timeout client 60s
  timeout server 60s
  bind 127.0.0.1:{{port}} {"ssl crt both.pem alpn h2,http/1.1" * has_tls}
  server back {back}
"""
    return configured("haproxy -db -f", configuration)
