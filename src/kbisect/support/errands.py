"""Work on another thread, which can be called off together with its processes."""

import os
import re
import resource
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Generic, TypeVar

from kbisect.support import children

T = TypeVar("T")


class Errand(Generic[T]):
    def __init__(self, work: Callable[[], T], turn: threading.Semaphore | None = None) -> None:
        """It starts when it gets its `turn`."""
        self._crew, self._future = children.Crew(), Future[T]()
        self._thread = threading.Thread(
            target=self._run, args=(work, turn or threading.Semaphore()), daemon=True
        )
        self._thread.start()

    def result(self) -> T:
        return self._future.result()

    def call_off(self) -> None:
        self._crew.disband()

    def join(self) -> None:
        self._thread.join()

    def _run(self, work: Callable[[], T], turn: threading.Semaphore) -> None:
        try:
            with turn, self._crew.at_work():
                result = work()
        except BaseException as error:
            self._future.set_exception(error)
        else:
            self._future.set_result(result)


def call_off(*errands: Errand[T]) -> None:
    """Nothing of theirs runs afterwards."""
    for each in errands:
        each.call_off()
    for each in errands:
        each.join()


def cores() -> int:
    return len(os.sched_getaffinity(0))


def room_for() -> int:
    """How many processes can run at once, if each is as large as the largest so far."""
    free = re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
    largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return min(cores(), int(free[1]) // (2 * largest + 1)) if free else cores()
