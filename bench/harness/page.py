"""Results as Markdown tables, and their places in docs/reference/performance.md."""

import re
from collections.abc import Iterable, Iterator

from . import chart
from .field import EPOLL, FLOOR, URING
from .race import Result, Rows
from .setup import ROOT

PAGE, CHART = ROOT / "docs/reference/performance.md", ROOT / "docs/reference/performance.svg"
# The rows that the chart shows: their table and case, and their label.
HEADLINES = {
    ("echo", "128 B"): "TCP echo",
    ("frames", "60 B, 64 at a time"): "Length-prefixed frames",
    ("http", "One at a time"): "HTTP/1.1",
    ("http", "16 pipelined"): "HTTP/1.1, pipelined",
    ("http", "HTTP/2, 32 streams"): "HTTP/2",
    ("websocket", "60 B, 64 at a time"): "WebSocket",
    ("files", "4 KiB"): "Static file, 4 KiB",
    ("files", "1 MiB"): "Static file, 1 MiB",
    ("cache", "GET, one at a time"): "Cache GET",
    ("cache", "GET, 32 at a time"): "Cache GET, pipelined",
    ("cache", "SET, 32 at a time"): "Cache SET, pipelined",
    ("proxy", "128 B"): "TCP relay",
    ("chat", "32 speakers"): "Chat, 32 of 1,000 speak",
    ("tower", "axum, 16 pipelined"): "axum router, pipelined",
    ("tower", "tonic, 32 streams"): "tonic service",
}


def table(rows: Rows) -> Iterator[str]:
    for index, row in enumerate(rows):
        cells = cells_of(row) if isinstance(row, Result) else row
        if index == 0:
            yield line_of(cells)
            yield "|---" * len(cells) + "|"
        yield line_of(cells.values())


def line_of(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def cells_of(result: Result) -> dict[str, str]:
    def amount(name: str) -> str:
        return quantity(result.figure(name), result.unit) if name in result.rounds else ""

    def lead_on_best(ours: str) -> str:
        if not peers or ours not in result.rounds:
            return ""
        lead = round(result.lead(ours, peers[0]), 2)
        return f"{lead:.2f}" if lead >= 1 else f"**{lead:.2f}**"

    peers = sorted(result.rounds.keys() - {URING, EPOLL, FLOOR}, key=lambda peer: result.lead(URING, peer))
    others = peers[1:] + [FLOOR] * (FLOOR in result.rounds)
    return {
        "Case": result.case,
        URING: amount(URING),
        EPOLL: amount(EPOLL),
        "Best peer": f"{peers[0]}, {amount(peers[0])}" if peers else "",
        "Lead": lead_on_best(URING),
        "On epoll": lead_on_best(EPOLL),
        "Other leads": ", ".join(f"{name} {result.lead(URING, name):.2f}" for name in others),
    }


def brief(result: Result) -> str:
    """A whole race in one cell: our cost, and the lead on the best peer."""
    cells = cells_of(result)
    return f"{cells[URING]}, lead {cells['Lead']}"


def quantity(value: float, unit: str) -> str:
    if unit == "ns" and value >= 10_000:
        value, unit = (value / 1e6, "ms") if value >= 1e6 else (value / 1e3, "µs")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.1f} {unit}"


def table_pattern(suite: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {suite} -->\n)(?:\|.*\n)*")


def replace_table(suite: str, lines: list[str]) -> None:
    text, places = table_pattern(suite).subn(lambda _: "\n".join(lines) + "\n", PAGE.read_text())
    if places != 1:
        raise SystemExit(f"{PAGE} needs one line `<!-- {suite} -->` above the table")
    PAGE.write_text(text)
    CHART.write_text(chart.draw(list(headline_bars(text))))


def headline_bars(text: str) -> Iterator[chart.Bar]:
    for (suite, case), label in HEADLINES.items():
        for line in table_pattern(suite).findall(text)[0].splitlines():
            cells = [cell.strip(" *") for cell in line.split("|")[1:]]
            if cells[0] == case:
                yield chart.Bar(label, cells[3].partition(", ")[0], float(cells[4]), float(cells[5]))
