"""Where the runs are made: on this machine, or on others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import TypeVar

from kbisect.project.tree import Tree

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


class Steady(Site):
    """Another site, less the runs during which somebody wrote a source: those are made again."""

    def __init__(self, site: Site, tree: Tree) -> None:
        self._site, self._tree = site, tree

    def repeat(self, task: Callable[[], T], count: int) -> Generator[T, None, None]:
        batch: list[Generator[T, None, None]] = []

        def following() -> T:
            batch[:] = batch or [self._site.repeat(task, count)]
            return next(batch[0])

        def call_off() -> None:
            """The runs that are under way saw the other text too."""
            while batch:
                batch.pop().close()

        try:
            while count:
                yield self._tree.steadily(following, call_off)
                count -= 1
        finally:
            call_off()
