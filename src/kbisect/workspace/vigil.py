"""Notices when a source is written, and decides whose write that is: kbisect's, the build's or the user's."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from pathlib import Path

from kbisect.model import Entry, Overlay
from kbisect.support.entries import digest_of, read_entry
from kbisect.support.errors import CannotJudge
from kbisect.workspace.journal import Journal

_RESAVES = 2  # after so many with the same bytes, it is the build that touches the file


class Edited(CannotJudge):
    def __init__(self, file: Path) -> None:
        super().__init__(
            f"{file} was edited during the run, so its results cannot be compared. Run it again. "
            "If your build writes that file, take it out of git and ignore it."
        )


class Vigil:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._start = journal, time.time_ns()
        self._digests: dict[Path, str] = {}
        self._stamps: dict[Path, tuple[int, ...] | None] = {}
        self._resaves = Counter[Path]()
        self._is_generated: Callable[[Path], bool] = lambda _: False
        self._targets: Set[Path] = frozenset()
        self.remade: dict[Path, Entry | None] = {}  # files that this version lacks, and its build has made
        self.saved_meanwhile: set[Path] = set()  # while unwatched, so a patch may stem from older text

    def watch(self, files: Iterable[Path], is_generated: Callable[[Path], bool], targets: Set[Path]) -> None:
        """As they are now, unless they are watched already."""
        self.expect({file: read_entry(file) for file in set(files) - self._digests.keys()})
        self._is_generated, self._targets = is_generated, targets

    @property
    def digests(self) -> dict[Path, str]:
        return dict(self._digests)

    def forget(self) -> None:
        self._digests, self._stamps, self.remade = {}, {}, {}

    def expect(self, entries: Mapping[Path, Entry | None]) -> None:
        self._digests |= {file: digest_of(entry) for file, entry in entries.items()}
        self.forgive(entries)

    def forgive(self, files: Iterable[Path]) -> None:
        """Their having been written, if they hold what they should."""
        for file in self._digests.keys() & files:
            before = _stamp(file)
            self._stamps[file] = None if self._is_altered(file) else before

    def admit(self, file: Path) -> None:
        """Before kbisect writes it. Raises if that would lose an edit."""
        if file in self._journal.originals:
            if not self._journal.is_ours(file):
                raise Edited(file)
        elif self._is_altered(file) and not self._is_generated(file):
            raise Edited(file)
        elif file.is_file() and file not in self._journal.touched and file.stat().st_mtime_ns > self._start:
            self.saved_meanwhile.add(file)

    def is_from_before(self, file: Path) -> bool:
        """Not if a build of this run has made it."""
        return file.stat().st_ctime_ns < self._start or file in self._journal.touched

    def saved_over(self, overlay: Overlay) -> list[Path]:
        """The files that an editor wrote, even with the same bytes: they may have held others in between."""
        saved = []
        for file in sorted(file for file, known in self._stamps.items() if _stamp(file) != known):
            is_patched = file in self._journal.originals
            if not is_patched and (self._journal.spared.is_likely(file) or self._is_generated(file)):
                self.expect({file: read_entry(file)})
            elif not self._is_altered(file):
                self._resaves[file] += 1
                saved += [file] * (self._resaves[file] <= _RESAVES)
                self.forgive([file])
            elif is_patched and self._is_remade(file, overlay):
                self._journal.adopt(file, entry := read_entry(file))
                self.remade[file] = entry
                self.expect({file: entry})
            elif is_patched:
                saved.append(file)
            else:
                raise Edited(file)
        return saved

    def _is_remade(self, file: Path, overlay: Overlay) -> bool:
        """One version may track a file that the build of another generates."""
        original = self._journal.originals[file]
        return not overlay.get(file, original) and (not original or file in self._targets)

    def _is_altered(self, file: Path) -> bool:
        return file in self._digests and digest_of(read_entry(file)) != self._digests[file]


def _stamp(file: Path) -> tuple[int, ...]:
    """It changes with every write. It is empty where there is no file."""
    with suppress(OSError):
        if not os.path.isdir(file) or os.path.islink(file):
            status = file.lstat()
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()
