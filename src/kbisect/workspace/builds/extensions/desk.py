"""Answers the agent, which asks for an extension before it loads one.

They talk through files, since the test may run on another node. The agent's desk.py is the other side.
"""

import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from kbisect.engine.interfaces import T, Workspace
from kbisect.support.environment import with_variables
from kbisect.support.errors import CannotJudge

_POLL_SECONDS = 0.02
_NOTICEABLE_SECONDS = 1
_MOST_REPEATS = 20  # each gets at least one extension further, unless the test names them at random


class Library(msgspec.Struct, frozen=True, tag=True):
    """One that some setup.py may build. It has a path unless it is missing."""

    python: str
    module: str
    path: str | None = None
    project: str | None = None  # the folder that it was installed from


class Compilation(msgspec.Struct, frozen=True, tag=True):
    """What the test would compile as it runs."""

    name: str
    commands: str
    texts: tuple[tuple[str, str], ...]  # each source that was written from strings, with its name
    modules: tuple[str, ...]  # in which those strings may stand


Request = Library | Compilation


class Desk:
    def __init__(self, folder: Path, provide: Callable[[Request], Path | None]) -> None:
        self._folder, self._provide = folder, provide
        self._working, self._closed = threading.Lock(), threading.Event()
        self._error: Exception | None = None
        self._busy_seconds = 0.0

    @contextmanager
    def opened(self, terms: Mapping[str, object]) -> Iterator[None]:
        """For the tests that start meanwhile. `terms` tell the agent what to ask about."""
        self._folder.mkdir()
        (self._folder / "terms.json").write_text(json.dumps(terms))
        threading.Thread(target=self._serve, daemon=True).start()
        try:
            with with_variables({"KBISECT_EXTENSIONS": str(self._folder)}):
                yield
        finally:
            self._closed.set()

    def settle(self) -> float:
        """Waits for the build in hand, and raises if one has failed. Returns the seconds that they took."""
        with self._working:
            error, seconds = self._error, self._busy_seconds
            self._error, self._busy_seconds = None, 0.0
        if error:
            raise error
        return seconds

    def _serve(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            for question in self._folder.glob("*.question"):
                with self._working:
                    self._answer(question)

    def _answer(self, question: Path) -> None:
        start = time.monotonic()
        try:
            # msgspec's own parser takes no path that is not UTF-8.
            request = msgspec.convert(json.loads(question.read_text()), Request)
            library = self._provide(request)
            answer = {"library": library and str(library)}
        except Exception as error:
            self._error, answer = error, {"problem": str(error)}
        self._busy_seconds += time.monotonic() - start
        if not self._closed.is_set():
            question.write_text(json.dumps(answer))
            question.replace(question.with_suffix(".answer"))


class Attended:
    """A workspace in which a test may have to wait for a build."""

    def __init__(self, tree: Workspace, desk: Desk, timeout: float, forget: Callable[[], object]) -> None:
        """`forget` drops what was built, for a source has been saved meanwhile."""
        self._tree, self._desk, self._timeout, self._forget = tree, desk, timeout, forget
        self.scratch = tree.scratch

    def steadily(self, work: Callable[[], T], discard: Callable[[], object] = lambda: None) -> T:
        return self._tree.steadily(lambda: self._in_time(work, discard), lambda: (discard(), self._forget()))

    def _in_time(self, work: Callable[[], T], discard: Callable[[], object]) -> T:
        """A run that may have been stopped for the time that a build took is made again."""
        for _ in range(_MOST_REPEATS):
            start = time.monotonic()
            try:
                result = work()
            except CannotJudge:
                if not self._was_held_up(start):
                    raise
            else:
                if not self._was_held_up(start):
                    return result
            discard()
        raise CannotJudge(
            "the test compiles something new in every run, and takes too long. Raise --timeout."
        )

    def _was_held_up(self, start: float) -> bool:
        is_late = time.monotonic() - start >= self._timeout
        return self._desk.settle() > _NOTICEABLE_SECONDS and is_late
