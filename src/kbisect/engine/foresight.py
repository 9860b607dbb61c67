"""Makes runs on idle cores before they are asked for.

The engine still asks for one at a time, and gets what it would have got on one core. A result that the other
runs may have caused is thrown away, and that run is made alone.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Generic

from kbisect.engine.interfaces import T
from kbisect.model import Test
from kbisect.support import errands
from kbisect.support.errors import CannotJudge, MustRunAlone


@dataclass(frozen=True)
class Job(Generic[T]):
    test: Test
    key: object  # equal for the same run
    in_company: Callable[[], T]
    is_expected: Callable[[T], bool]


class Foresight:
    def __init__(self, width: Callable[[], int] = lambda: 1) -> None:
        """`width` tells how many runs the machine has room for."""
        self._width = width
        self._started: list[tuple[Job[Any], errands.Errand[Any]]] = []
        self._solitary: list[Test] = []

    @contextmanager
    def of(self, jobs: Sequence[Job[Any]]) -> Iterator[None]:
        """Within another, it does nothing. Nothing may be built or patched meanwhile."""
        jobs = [each for each in jobs if each.test not in self._solitary]
        if self._started or len(jobs) < 2 or (width := self._width()) < 2:
            yield
            return
        try:
            turn = threading.Semaphore(width)
            self._started += ((each, errands.Errand(each.in_company, turn)) for each in jobs)
            yield
        finally:
            self.drop()

    def take(self, key: object, alone: Callable[[], T]) -> T:
        if found := next((each for each in self._started if each[0].key == key), None):
            job, errand = found
            try:
                with suppress(CannotJudge):
                    if job.is_expected(result := errand.result()):
                        self._started.remove(found)
                        return result  # type: ignore[no-any-return]
            except MustRunAlone:
                self._solitary.append(job.test)
        self.drop()  # this run may change what the others read
        return alone()

    def drop(self) -> None:
        errands.call_off(*(errand for _, errand in self._started))
        self._started.clear()
