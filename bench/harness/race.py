"""Paired rounds: every contender is measured once a round, in random order, so that drift cancels out."""

import random
import re
import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

Contender = TypeVar("Contender")


@dataclass
class Settings:
    rounds: int = 7
    cases: re.Pattern[str] = re.compile("")


settings = Settings()


@dataclass
class Result:
    """Each contender's figure in each round. Less is better."""

    case: str
    rounds: dict[str, list[float]]
    unit: str = "ns"

    def figure(self, name: str) -> float:
        return statistics.median(self.rounds[name])

    def lead(self, ours: str, peer: str) -> float:
        return statistics.median(theirs / own for own, theirs in zip(self.rounds[ours], self.rounds[peer]))


# A row of a table: a race, or cells by heading where there is more to say than one figure.
Rows = Iterator[Result | dict[str, str]]


def is_wanted(case: str) -> bool:
    return bool(settings.cases.search(case))


def race(
    case: str, field: Mapping[str, Contender], measure: Callable[[Contender], float], unit: str = "ns", rounds: int = 0
) -> Iterator[Result]:
    if is_wanted(case):
        figures: dict[str, list[float]] = {name: [] for name in field}
        for _ in range(rounds or settings.rounds):
            for name in random.sample(list(field), len(field)):
                figures[name].append(measure(field[name]))
        yield Result(case, figures, unit)
