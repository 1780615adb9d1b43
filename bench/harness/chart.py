"""The bar chart of leads, as SVG."""

import math
from html import escape
from typing import NamedTuple

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 190, 170, 70, 30
URING_COLOUR, EPOLL_COLOUR = "#1b6ca8", "#9cc7e6"


class Bar(NamedTuple):
    label: str
    peer: str
    uring: float
    epoll: float


def draw(bars: list[Bar]) -> str:
    most = math.ceil(max((max(bar.uring, bar.epoll) for bar in bars), default=1))
    scale, bottom = (WIDTH - LEFT - RIGHT) / most, TOP + ROW * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 32}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 24, "Work per CPU second, as a multiple of the best peer's", 'font-weight="bold"'),
        box(LEFT, 38, 12, URING_COLOUR) + text(LEFT + 17, 48, "io_uring"),
        box(LEFT + 90, 38, 12, EPOLL_COLOUR) + text(LEFT + 107, 48, "epoll"),
    ]
    for index, bar in enumerate(bars):
        y = TOP + ROW * index
        parts += [
            text(LEFT - 10, y + 16, bar.label, 'text-anchor="end"'),
            box(LEFT, y, bar.uring * scale, URING_COLOUR) + box(LEFT, y + 12, bar.epoll * scale, EPOLL_COLOUR),
            text(LEFT + max(bar.uring, bar.epoll, 1) * scale + 8, y + 16, f"{bar.uring:.2f}× {bar.peer}"),
        ]
    parts.append(f'<path d="M{LEFT + scale:.0f} {TOP - 6}V{bottom}" stroke="#333" stroke-dasharray="4 3"/>')
    parts += [text(LEFT + tick * scale, bottom + 16, f"{tick}×", 'text-anchor="middle"') for tick in range(most + 1)]
    return "\n".join([*parts, "</svg>\n"])


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="#222" {attributes}>{escape(words)}</text>'


def box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="11" fill="{colour}"/>'
