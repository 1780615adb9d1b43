"""Writes docs/reference/measurements.md, and from it the tables of the performance page and the README."""

import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from . import runs
from .race import Cells
from .setup import ROOT
from .tables import cells_of, rows_of, table

README = ROOT / "README.md"
PERFORMANCE, MEASUREMENTS = ROOT / "docs/reference/performance.md", ROOT / "docs/reference/measurements.md"
# A smaller lead is a loss, and not a tie.
TIE = 0.95
INTRODUCTION = """# Measurements

This page has every figure that `bench/run` measures. `bench/run --write` generates it, so change the suites in
`bench/suites` and not this file. [Performance](performance.md) has the headlines, the machine and the method.

Unless a table says otherwise, a figure is the server's CPU time for one request. *Lead* is the best peer's figure over
eddyline's on io_uring, so 2 means that the peer needs twice as much, and *On epoll* is the same for eddyline on epoll.
Leads below 1 are in bold. *Other leads* are io_uring's over the other peers.
"""

# Each suite's rows, by its name.
Tables = dict[str, list[Cells]]


class Headline(NamedTuple):
    work: str
    suite: str
    case: str
    best_known_peer: str
    is_in_readme: bool = True


def write(parts: Mapping[str, Mapping[str, runs.Suite]], headlines: list[Headline]) -> None:
    earlier = dict(re.findall(r"^### `(.+)`\n([^#]*)", MEASUREMENTS.read_text(), re.MULTILINE))
    text, tables = "", {}
    for title, suites in parts.items():
        text += f"\n## {title}\n"
        for name, suite in suites.items():
            figures = figures_of(name, earlier.get(name, ""))
            text += f"\n### `{name}`\n\n{inspect.getdoc(suite)}\n\n{figures}"
            tables[name] = rows_of(figures)
    MEASUREMENTS.write_text(f"{INTRODUCTION}\n## More than 5% behind\n\n{table(losses(tables)) or 'No row is.'}{text}")

    found = [
        (line, row) for line in headlines for row in tables[line.suite] if row["Case"] == line.case and row["Lead"]
    ]
    replace_table(PERFORMANCE, "headlines", [in_full(*pair) for pair in found])
    replace_table(PERFORMANCE, "latency", tables["latency"])
    replace_table(README, "headlines", [in_brief(line, row) for line, row in found if line.is_in_readme])


def figures_of(name: str, earlier_section: str) -> str:
    """A suite that has no saved results keeps the table that the page has."""
    if (run := runs.saved(name)) and run.rows:
        gap = "" if run.is_complete else " The run failed before its last rows."
        return f"{table([*map(cells_of, run.rows)])}\nMeasured on version {run.version}.{gap}\n"
    earlier = re.search(r"^\|.*", earlier_section, re.MULTILINE | re.DOTALL)
    return earlier[0].rstrip() + "\n" if earlier else "It has not been measured.\n"


def losses(tables: Tables) -> list[Cells]:
    def is_behind(row: Cells) -> bool:
        return any(float(lead.strip("*")) < TIE for lead in (row.get("Lead"), row.get("On epoll")) if lead)

    return [
        {"Suite": f"[`{name}`](#{name})"}
        | {heading: row[heading] for heading in ("Case", "Best peer", "Lead", "On epoll")}
        for name, rows in tables.items()
        for row in filter(is_behind, rows)
    ]


def best_peer(row: Cells) -> str:
    return row["Best peer"].rpartition(", ")[0]


def lead_over(peer: str, row: Cells) -> str:
    if peer == best_peer(row):
        return row["Lead"]
    return dict(other.rsplit(" ", 1) for other in row["Other leads"].split(", ") if other).get(peer, "")


def in_full(line: Headline, row: Cells) -> Cells:
    return {
        "Work": line.work,
        "CPU time": row["io_uring"],
        "Fastest peer": best_peer(row),
        "Lead": row["Lead"],
        "On epoll": row["On epoll"],
        "Best-known peer": line.best_known_peer,
        "Lead over it": lead_over(line.best_known_peer, row),
    }


def in_brief(line: Headline, row: Cells) -> Cells:
    def over(peer: str) -> str:
        lead = lead_over(peer, row).strip("*")
        return f"{lead}× ({peer})" if lead[:1].isdigit() else ""

    return {
        "Work": line.work,
        "Lead over the fastest peer": over(best_peer(row)),
        "Over the best known": over(line.best_known_peer),
    }


def replace_table(page: Path, name: str, rows: list[Cells]) -> None:
    marker = f"<!-- bench/run writes this table: {name} -->\n"
    text, places = re.subn(rf"{marker}(?:\|.*\n)*", lambda _: marker + table(rows), page.read_text())
    if places != 1:
        raise SystemExit(f"{page} needs this line once, above the table: {marker}")
    page.write_text(text)
