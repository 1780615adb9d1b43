"""long_tls_stream.py PORT SUITE: echoes about 60 MB through `openssl s_client`, with a key update every 200 KB or so."""

import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

ROUNDS, MAX_ROUND_BYTES = 300, 400_000


def main(port: str, suite: str) -> None:
    signal.alarm(120)
    generator = random.Random(1)
    command = f"openssl s_client -connect 127.0.0.1:{port} -ciphersuites {suite} -brief -msg -msgfile messages"
    pipe = subprocess.PIPE
    with subprocess.Popen(command.split(), stdin=pipe, stdout=pipe, stderr=pipe) as client:
        assert client.stdin and client.stdout and client.stderr
        stdin = client.stdin

        def send(data: bytes) -> None:
            stdin.write(data)
            stdin.flush()

        for number in range(ROUNDS):
            # s_client takes some letters at the start of a read for commands, so the data is hexadecimal in lower case.
            data = generator.randbytes(generator.randint(1, MAX_ROUND_BYTES // 2)).hex().encode()
            sender = threading.Thread(target=send, args=[data])
            sender.start()
            if client.stdout.read(len(data)) != data:
                raise SystemExit(f"{suite}: round {number} came back changed")
            sender.join()
            # `K` asks the server to change its key too, and `k` changes only the client's.
            send(b"K\n" if number % 2 == 0 else b"k\n")
            if not any(b"KEYUPDATE" in line for line in client.stderr):
                raise SystemExit(f"{suite}: the client ended in round {number}")
    updates = [line for line in Path("messages").read_text().splitlines() if line.startswith("<<<") and "KeyUpdate" in line]
    if len(updates) != ROUNDS // 2:
        raise SystemExit(f"{suite}: the server changed its key {len(updates)} times, not {ROUNDS // 2}")


if __name__ == "__main__":
    main(*sys.argv[1:])
