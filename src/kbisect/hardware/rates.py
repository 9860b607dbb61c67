"""How often a test fails, and how many passes show that this has changed. docs/gpu.md has the reasoning."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from math import ceil, comb, log
from typing import Generic, Protocol, TypeVar

from kbisect.model import Tally

_FAILURES_WANTED = 5
_TIMEOUTS_WANTED = 3  # each is a long wait
_MEASURING, _RETESTING = 5, 20  # the most runs for these, as multiples of --runs


class Result(Protocol):
    @property
    def failed(self) -> bool: ...

    @property
    def status(self) -> int | None: ...


R = TypeVar("R", bound=Result)
Repeat = Callable[[int], Generator[R, None, None]]


def tally(results: Sequence[Result]) -> Tally:
    return Tally(sum(each.failed for each in results), len(results))


def measure(repeat: Repeat[R], runs: int) -> list[R]:
    """Looks for a failure in `runs` runs and, having found one, goes on for a few more failures."""
    results: list[R] = []
    for count in (runs, runs * (_MEASURING - 1)):
        with closing(repeat(count)) as fresh:
            for result in fresh:
                results.append(result)
                wanted = _TIMEOUTS_WANTED if result.status is None else _FAILURES_WANTED
                if tally(results).failed >= wanted:
                    return results
        if not tally(results).failed:
            break
    return results


def luck(before: Tally, passes: int) -> float:
    """If nothing changed, the chance that all the failures fell before these passes: Fisher's exact test."""
    return comb(before.runs, before.failed) / comb(before.runs + passes, before.failed)


def attempts_to_see(before: Tally) -> int:
    """Enough to meet the failure again 99 times in 100."""
    return ceil(log(0.01) / log(1 - before.failed / (before.runs + 2)))


def rarest_ruled_out(passes: int, confidence: float) -> float:
    """The failure rate above which so many passes in a row would be a surprise."""
    return float(1 - (1 - confidence) ** (1 / passes))


@dataclass(frozen=True)
class Retest(Generic[R]):
    tally: Tally
    failure: R | None
    is_conclusive: bool


class Jury(Generic[R]):
    """Retests one change after another. The risk is for all of them together, however many there are."""

    def __init__(self, before: Tally, confidence: float, runs: int) -> None:
        self._before, self._risk, self._runs = before, 1 - confidence, runs
        self._count = 0

    def retest(self, repeat: Repeat[R]) -> Retest[R]:
        self._count += 1
        risk = self._risk / (self._count * (self._count + 1))  # these shares add up to one
        counts = range(self._runs, self._runs * _RETESTING + 1)
        needed = next((count for count in counts if luck(self._before, count) <= risk), None)
        return until_failure(repeat, needed or self._runs * _MEASURING, is_enough=needed is not None)


def until_failure(repeat: Repeat[R], count: int, is_enough: bool = True) -> Retest[R]:
    with closing(repeat(count)) as results:
        for number, result in enumerate(results, 1):
            if result.failed:
                return Retest(Tally(1, number), result, True)
    return Retest(Tally(0, count), None, is_enough)
