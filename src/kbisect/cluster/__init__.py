"""Where the runs are made: on this machine, or on others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import TypeVar

T = TypeVar("T")


class Site(ABC):
    @abstractmethod
    def repeat(self, task: Callable[[], T], count: int) -> Generator[T, None, None]:
        """Results come in the order of starting: by finishing, a quick failure would jump the queue."""

    def call(self, task: Callable[[], T]) -> T:
        [result] = self.repeat(task, 1)
        return result


class Here(Site):
    def repeat(self, task: Callable[[], T], count: int) -> Generator[T, None, None]:
        return (task() for _ in range(count))
