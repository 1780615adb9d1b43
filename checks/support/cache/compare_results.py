"""Compares two runs of a test suite. Every difference must be listed, and everything that is listed must differ."""

import argparse
from pathlib import Path
from xml.etree import ElementTree

# A suite that could not start would agree with itself.
MIN_PASSED = 500


def outcomes(report: Path) -> dict[str, str]:
    """Each test's name, with `passed`, `skipped`, or why it failed."""
    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        problems = [part.get("message", "") for part in case if part.tag in ("failure", "error")]
        outcome = "skipped" if case.find("skipped") is not None else "passed"
        found[f"{case.attrib['classname'].rpartition('.')[2]}::{case.attrib['name']}"] = f"failed: {problems[0]}" if problems else outcome
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", type=Path, help="a report in JUnit's XML")
    parser.add_argument("theirs", type=Path)
    parser.add_argument("expected", type=Path, help="the names of tests, under comments that explain them")
    args = parser.parse_args()
    ours, theirs = outcomes(args.ours), outcomes(args.theirs)
    expected = {line for line in args.expected.read_text().splitlines() if line and not line.startswith("#")}
    differing = {name for name in ours | theirs if ours.get(name, "")[:6] != theirs.get(name, "")[:6]}
    here, there = (sum(outcome == "passed" for outcome in run.values()) for run in (ours, theirs))
    print(f"{here} tests pass here and {there} on Redis; {len(differing)} differ")
    for name in sorted(differing - expected):
        print(f"  {name}\n    ours:   {ours.get(name)!r:.200}\n    theirs: {theirs.get(name)!r:.200}")
    for name in sorted(expected - differing):
        print(f"  {name} is listed, but no longer differs")
    raise SystemExit(differing != expected or here < MIN_PASSED)


if __name__ == "__main__":
    main()
