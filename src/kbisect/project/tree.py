"""The user's sources, patched in place under a lock and a journal."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from kbisect import children
from kbisect.errors import CannotJudge
from kbisect.project.entries import Entry, read_entry, touch
from kbisect.project.journal import Journal
from kbisect.project.lock import JOURNAL, Hold, locked, remove_folders

# How another version of the project differs from the user's.
Overlay = Mapping[Path, Entry | None]

# The watchdog sees the standard library and this very kbisect, and no module that a patch could touch.
_RUN_SCRIPT = (
    "import runpy, sys; sys.path.append(sys.argv[1]); del sys.argv[:2]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


class Tree:
    def __init__(self, log: Journal, mark: str, scratch: Path) -> None:
        self._journal, self._mark, self.scratch = log, mark, scratch
        self._overlay: Overlay = {}
        self.unsaid: list[str] = []  # warnings that an interrupt must not lose
        self._start = time.time_ns()
        self._saved_meanwhile: set[Path] = set()  # by the user, so a patch may stem from older text

    def original(self, file: Path) -> bytes:
        """As it is with no patch."""
        file = file.resolve()
        entry = self._overlay[file] if file in self._overlay else self._journal.originals.get(file)
        return entry.data if entry else file.read_bytes()

    def lay(self, overlay: Overlay) -> list[Path]:
        """Puts another version of the project under the patches. Returns the files that it had to write."""
        self._overlay = overlay
        return self.show({})

    def show(self, files: Mapping[Path, bytes]) -> list[Path]:
        """Makes these the only patches to the sources. Returns the files that it had to write."""
        wanted = {**self._journal.originals, **self._overlay}
        wanted |= {file.resolve(): Entry(data, file.stat().st_mode) for file, data in files.items()}
        changed = {file: entry for file, entry in wanted.items() if read_entry(file) != entry}
        for file in changed:
            if file not in self._journal.originals:
                self._admit(file)
            elif not self._journal.is_ours(file):
                raise CannotJudge(f"{file} was edited while kbisect was trying patches on it")
        if changed:
            with children.uninterrupted():
                self._journal.write(changed)
        return list(changed)

    def _admit(self, file: Path) -> None:
        # A submodule has a lock of its own, and a patch made under that must not pass for an original.
        for folder in file.parents:
            if folder != self._journal.root and os.path.exists(folder / ".kbisect" / JOURNAL):
                raise CannotJudge(f"another kbisect is at work in {folder}, or was cut off there")
        if file.is_file() and file not in self._journal.touched and file.stat().st_mtime_ns > self._start:
            self._saved_meanwhile.add(file)

    def touch(self, files: Iterable[Path]) -> None:
        """Has the build remake them, now and again after the sources are put back."""
        self._journal.touched.update(files := [file.resolve() for file in files])
        self._journal.save()
        for file in files:
            touch(file)

    def keep(self) -> list[str]:
        """The patches become the user's."""
        warnings = [
            f"{file} changed during the run, and the fix may have undone that. As it was, it is in "
            f"{self._journal.keep_copy(file, original.data, 'original')}."
            for file in self._saved_meanwhile
            if (original := self._journal.originals.get(file)) and original != read_entry(file)
        ]
        self._journal.forget()
        return warnings

    def restore(self) -> list[str]:
        with children.uninterrupted():
            children.stop_marked(self._mark)
            self._overlay = {}
            return self._journal.roll_back()

    def settle(self, rebuild: Callable[[], object], keeps: bool = False) -> list[str]:
        """Restores or keeps, then builds. If that fails or is cut off, what it half wrote is made again."""
        files = {*self._journal.touched, *self._journal.originals}
        with children.uninterrupted():
            self.unsaid += self.keep() if keeps else self.restore()
            self.touch(file for file in files if file.is_file() and not file.is_symlink())
        try:
            rebuild()
            self._journal.forget()
        except CannotJudge as error:
            self.unsaid.append(f"The last rebuild failed, so build again before you run anything:\n{error}")
        warnings, self.unsaid = self.unsaid, []
        return warnings


@contextmanager
def borrowed(root: Path, warn: Callable[[str], object], is_spread: bool = False) -> Iterator[Tree]:
    """With `is_spread`, other nodes can reach the tree's scratch folder."""
    with locked(root, warn, is_spread) as hold, _start_watchdog(hold) as watchdog:
        tree = Tree(hold.log, hold.mark, hold.folders[-1])
        os.environ[hold.mark] = "1"
        try:
            yield tree
        finally:
            with children.uninterrupted():
                del os.environ[hold.mark]
                try:
                    tree.unsaid += tree.restore()
                finally:
                    remove_folders(hold.folders)
                    watchdog.kill()
                    watchdog.wait()
                    for warning in tree.unsaid:
                        warn(warning)


def _start_watchdog(hold: Hold) -> subprocess.Popen[bytes]:
    """It shares the lock, so no other run starts before it has finished."""
    log, script = hold.log, Path(__file__).with_name("watchdog.py")
    python = (sys.executable, "-ISc", _RUN_SCRIPT, str(script.parents[2]))
    # It inherits the mask, and so outlasts a signal to all of a job's processes.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, children.INTERRUPTS)
    try:
        return subprocess.Popen(
            [*python, script, log.path, log.root, log.seal, hold.mark, *hold.folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[hold.lock],
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
