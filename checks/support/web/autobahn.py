"""Runs Autobahn against the server and the client, and fails unless every case passes strictly.

Usage: autobahn.py WSTEST EXAMPLES [CASE_PATTERN...]. Reports are left in .suites/autobahn.
"""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from servers import free_port, serving

ALL_CASES = 517
PATTERNS = sys.argv[3:] or ["*"]
PASSED = {"OK", "INFORMATIONAL"}


def write_spec(folder: Path, **settings: object) -> str:
    spec = folder / "spec.json"
    spec.write_text(json.dumps({"outdir": str(folder), "cases": PATTERNS, **settings}))
    return str(spec)


def test_server(wstest: str, examples: str, folder: Path) -> None:
    port = free_port()
    spec = write_spec(folder, servers=[{"agent": "eddyline", "url": f"ws://127.0.0.1:{port}/ws"}])
    with serving([f"{examples}/hello", f"127.0.0.1:{port}"], port):
        subprocess.run([wstest, "-m", "fuzzingclient", "-s", spec], check=True, stdout=subprocess.DEVNULL)


def test_client(wstest: str, examples: str, folder: Path) -> None:
    port = free_port()
    url = f"ws://127.0.0.1:{port}"

    def visit(path: str) -> bytes:
        client = [f"{examples}/websocket-echo", f"{url}/{path}agent=eddyline"]
        return subprocess.run(client, capture_output=True, check=False).stderr

    with serving([wstest, "-m", "fuzzingserver", "--webport", "0", "-s", write_spec(folder, url=url)], port):
        # Many cases end in an error on purpose; the report says whether it was the right one.
        for case in range(1, ALL_CASES + 1):
            if b"opened no WebSocket" in visit(f"runCase?case={case}&"):
                break
        visit("updateReports?")


def has_passed(side: str, folder: Path) -> bool:
    results = json.loads((folder / "index.json").read_text())["eddyline"]
    failed = [case for case, result in results.items() if not {result["behavior"], result["behaviorClose"]} <= PASSED]
    print(f"{side}: {dict(Counter(result['behavior'] for result in results.values()))}, failed: {failed}", flush=True)
    return not failed and (PATTERNS != ["*"] or len(results) == ALL_CASES)


def main() -> None:
    wstest, examples, verdicts = sys.argv[1], sys.argv[2], []
    for side, test in {"server": test_server, "client": test_client}.items():
        folder = Path(".suites/autobahn", side)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        test(wstest, examples, folder)
        verdicts.append(has_passed(side, folder))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
