"""Results as the rows of Markdown tables, and back."""

from collections.abc import Iterable, Sequence

from .field import EPOLL, FLOOR, URING
from .race import Cells, Result, Row


def cells_of(row: Row) -> Cells:
    if not isinstance(row, Result):
        return row

    def amount(name: str) -> str:
        return quantity(row.figure(name), row.unit) if name in row.rounds else ""

    def lead_on_best(driver: str) -> str:
        if not peers or driver not in row.rounds:
            return ""
        lead = round(row.lead(driver, peers[0]), 2)
        return f"{lead:.2f}" if lead >= 1 else f"**{lead:.2f}**"

    rivals = row.rounds.keys() - {URING, EPOLL} if URING in row.rounds else set()
    peers = sorted(rivals - {FLOOR}, key=lambda peer: row.lead(URING, peer))
    others = [f"{name} {row.lead(URING, name):.2f}" for name in [*peers[1:], *rivals & {FLOOR}]]
    return {
        "Case": row.case,
        URING: amount(URING),
        EPOLL: amount(EPOLL),
        "Best peer": f"{peers[0]}, {amount(peers[0])}" if peers else "",
        "Lead": lead_on_best(URING),
        "On epoll": lead_on_best(EPOLL),
        "Other leads": ", ".join(others + [f"{name} failed" for name in row.failed]),
    }


def quantity(value: float, unit: str) -> str:
    if unit == "ns" and value >= 10_000:
        value, unit = (value / 1e6, "ms") if value >= 1e6 else (value / 1e3, "µs")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.1f} {unit}"


def line_of(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def table(rows: Sequence[Cells]) -> str:
    if not rows:
        return ""
    return line_of(rows[0]) + "|---" * len(rows[0]) + "|\n" + "".join(line_of(row.values()) for row in rows)


def rows_of(text: str) -> list[Cells]:
    """Those of the one table in a text, if it has any."""
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]
    return [dict(zip(lines[0], line, strict=True)) for line in lines[2:]]
