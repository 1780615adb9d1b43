"""Paired rounds: every contender is measured once a round, in random order, so that drift cancels out."""

import math
import random
import re
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from subprocess import SubprocessError
from typing import TypeVar

Contender = TypeVar("Contender")
Figure = TypeVar("Figure")


@dataclass
class Settings:
    rounds: int = 5
    cases: re.Pattern[str] = re.compile("")
    is_trial: bool = False


settings = Settings()


@dataclass
class Result:
    """Each contender's figure in each round. Less is better."""

    case: str
    rounds: dict[str, list[float]]
    unit: str = "ns"
    failed: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        """A figure that is not positive and finite comes from a round in which no work was seen."""
        self.failed += [name for name, figures in self.rounds.items() if not all(0 < it < math.inf for it in figures)]
        self.rounds = {name: figures for name, figures in self.rounds.items() if name not in self.failed}

    def figure(self, name: str) -> float:
        return statistics.median(self.rounds[name])

    def lead(self, ours: str, peer: str) -> float:
        return statistics.median(theirs / own for own, theirs in zip(self.rounds[ours], self.rounds[peer]))


# A row of a table: a race, or cells by heading where there is more to say than one figure.
Cells = dict[str, str]
Row = Result | Cells
Rows = Iterator[Row]


def is_wanted(case: str) -> bool:
    return bool(settings.cases.search(case))


def scaled(amount: int) -> int:
    """An amount of work, of which a trial does a sixteenth."""
    return max(amount // 16, 1) if settings.is_trial else amount


def shortened(milliseconds: int) -> int:
    """How long a load lasts, which in a trial is at most a tenth of a second."""
    return min(milliseconds, 100) if settings.is_trial else milliseconds


def race(
    case: str, field: Mapping[str, Contender], measure: Callable[[Contender], float], unit: str = "ns", rounds: int = 0
) -> Iterator[Result]:
    """`rounds` lowers the number of rounds, for a case that is slow or can be measured only once."""
    if is_wanted(case):
        figures = in_rounds(field, measure, rounds)
        yield Result(case, figures, unit, failed=[name for name in field if name not in figures])


def in_rounds(
    field: Mapping[str, Contender], measure: Callable[[Contender], Figure], rounds: int = 0
) -> dict[str, list[Figure]]:
    """A contender that fails is left out, and the others go on."""
    figures: dict[str, list[Figure]] = {name: [] for name in field}
    for _ in range(min(rounds or settings.rounds, settings.rounds)):
        for name in random.sample(list(figures), len(figures)):
            try:
                figures[name].append(measure(field[name]))
            except (OSError, RuntimeError, SubprocessError, SystemExit) as error:
                print(f"{name} failed: {error}", file=sys.stderr)
                del figures[name]
    return figures
