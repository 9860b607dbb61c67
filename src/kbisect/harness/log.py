"""Collects what a test prints, in bounded memory and with nothing on disk."""

import math
import os
import re
import select
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from kbisect.harness.criteria import for_re2, matches
from kbisect.harness.output import COMPLAINT, VERDICT, LinePredicate, is_complaint, is_verdict, matching_lines

KEPT_BYTES = 2 << 20  # of each end
_PIPE_BYTES = 64 << 10
_COMPLAINT_SEARCHES = 256  # each takes milliseconds, and a complaint only helps to place a failure


@dataclass(frozen=True)
class Output:
    """Without colours. Of a huge one: both ends, and the first line of each wanted kind between them."""

    pieces: tuple[tuple[int, str], ...] = ()  # each after the number of bytes that were printed before it

    @property
    def text(self) -> str:
        return "\n".join(text for _, text in self.pieces)

    def bytes_before(self, predicate: LinePredicate) -> int | None:
        """At least so many were printed before the first such line."""
        places = (start + at for start, text in self.pieces for at, _ in matching_lines(text, predicate))
        return next(places, None)


@dataclass
class _Wanted:
    pattern: str
    predicate: LinePredicate
    searches: float

    def first_in(self, data: bytes) -> tuple[int, str] | None:
        import re2  # it sifts a gigabyte in seconds, and few tests print enough to need it

        if self.searches <= 0 or not re2.search(f"(?m){self.pattern}".encode(), data):
            return None
        found = next(matching_lines(_decoded(data), self.predicate), None)
        self.searches = 0 if found else self.searches - 1
        return found


class Log:
    """The reading end of the named pipe `path`."""

    def __init__(self, path: Path, pipe: int, patterns: Sequence[str]) -> None:
        self.path, self._pipe = path, pipe
        self._lock = threading.Lock()
        self._head, self._tail, self._size = bytearray(), bytearray(), 0
        self._middle: list[tuple[int, str]] = []
        self._wanted = (
            _Wanted(f"(?i){COMPLAINT.pattern}", is_complaint, _COMPLAINT_SEARCHES),
            _Wanted(VERDICT.pattern, is_verdict, math.inf),
            *(
                _Wanted(sieve, partial(matches, [pattern]), _COMPLAINT_SEARCHES)
                for pattern in patterns
                for sieve in for_re2([pattern])
            ),
        )
        self._alerts: list[tuple[int, Callable[[], object]]] = []

    @property
    def size(self) -> int:
        """Of all that was printed."""
        self._take()
        return self._size

    @property
    def open_line(self) -> bytes:
        """The end of a line that is not finished yet."""
        self._take()
        with self._lock:
            return bytes((self._head[-1000:] + self._tail[-1000:])[-1000:]).rpartition(b"\n")[2]

    def read(self) -> Output:
        self._take()
        with self._lock:
            start = self._size - len(self._tail)
            if start == len(self._head):
                return Output(((0, _decoded(self._head + self._tail)),))
            return Output(((0, _decoded(self._head)), *self._middle, (start, _decoded(self._tail))))

    def alert_before(self, size: int, alert: Callable[[], object]) -> bool:
        """Calls it while the pipe still holds the test back from printing that much. False if it cannot."""
        if (mark := size - 2 * _PIPE_BYTES) > 0:
            self._alerts.append((mark, alert))
        return mark > 0

    def follow(self, ending: int) -> None:
        """Until that file can be read."""
        poll = select.poll()
        for file in (self._pipe, ending):
            poll.register(file, select.POLLIN)
        while ending not in dict(poll.poll()):
            if self._take() < _PIPE_BYTES // 16:
                time.sleep(0.001)  # waking for every line would slow the test down

    def _take(self) -> int:
        """One read empties the pipe."""
        data = b""
        with self._lock:
            with suppress(BlockingIOError):
                data = os.read(self._pipe, 16 * _PIPE_BYTES)
            self._size += len(data)
            room = KEPT_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            while len(self._tail) > KEPT_BYTES + _PIPE_BYTES:
                self._drop(self._tail.rfind(b"\n", 0, _PIPE_BYTES) + 1 or _PIPE_BYTES)
            while self._alerts and self._size >= self._alerts[0][0]:
                self._alerts.pop(0)[1]()
        return len(data)

    def _drop(self, count: int) -> None:
        # An endless line is cut anywhere, so the search looks a little further.
        data = bytes(self._tail[: count if self._tail[count - 1] == ord("\n") else count + 100])
        start = self._size - len(self._tail)
        found = {each for wanted in self._wanted if (each := wanted.first_in(data))}
        self._middle += sorted((start + offset, line) for offset, line in found)
        del self._tail[:count]


def _decoded(data: bytes | bytearray) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", data.decode(errors="replace"))


@contextmanager
def collecting(patterns: Sequence[str] = ()) -> Iterator[Log]:
    """A line that matches one of these patterns of CMake's is kept too."""
    with TemporaryDirectory(prefix="kbisect-") as folder:
        os.mkfifo(path := Path(folder) / "output", 0o600)
        # Open for writing too, so that it does not end between one writer and the next.
        pipe, ending = os.open(path, os.O_RDWR | os.O_NONBLOCK), os.eventfd(0)
        log = Log(path, pipe, patterns)
        (follower := threading.Thread(target=log.follow, args=(ending,), daemon=True)).start()
        try:
            yield log
        finally:
            os.eventfd_write(ending, 1)
            follower.join()
            os.close(pipe)
            os.close(ending)
