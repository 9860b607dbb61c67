"""Notices when somebody else writes a source."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from kbisect.model import Entry
from kbisect.support.entries import digest_of, read_entry


class Vigil:
    def __init__(self) -> None:
        self._digests: dict[Path, str] = {}
        self._stamps: dict[Path, tuple[int, ...] | None] = {}

    def watch(self, files: Iterable[Path]) -> None:
        """As they are now, unless they are watched already."""
        self.expect({file: read_entry(file) for file in set(files) - self._digests.keys()})

    def expect(self, entries: Mapping[Path, Entry | None]) -> None:
        self._digests |= {file: digest_of(entry) for file, entry in entries.items()}
        self.forgive(entries)

    def forgive(self, files: Iterable[Path]) -> None:
        """Their having been written, if they hold what they should."""
        for file in self._digests.keys() & files:
            before = stamp(file)
            self._stamps[file] = None if self.is_altered(file) else before

    def written(self) -> list[Path]:
        """Even with the same bytes: they may have held others in between."""
        return sorted(file for file, known in self._stamps.items() if stamp(file) != known)

    def is_altered(self, file: Path) -> bool:
        return file in self._digests and digest_of(read_entry(file)) != self._digests[file]


def stamp(file: Path) -> tuple[int, ...]:
    """It changes with every write. It is empty where there is no file."""
    with suppress(OSError):
        if not os.path.isdir(file) or os.path.islink(file):
            status = file.lstat()
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()
