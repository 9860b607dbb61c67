"""Runs of a test count only if its sources stood still."""

from collections.abc import Callable, Generator

from kbisect.cluster import Site, T
from kbisect.workspace.tree import Tree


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
