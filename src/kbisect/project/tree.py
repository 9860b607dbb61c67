"""The user's sources, patched in place under a lock and a journal."""

import fcntl
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from kbisect import children
from kbisect.errors import CannotJudge
from kbisect.project import journal
from kbisect.project.journal import Entry, Journal, read_entry

# How another version of the project differs from the user's.
Overlay = Mapping[Path, Entry | None]


def find_root(start: Path) -> Path:
    """The repository's root or, outside one, the folder itself."""
    return next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), start)


def project_root(start: Path) -> Path:
    """The root of the sources, which a CMake build folder may lie outside of."""
    for folder in (start, *start.parents):
        if (cache := folder / "CMakeCache.txt").is_file() and (
            home := re.search(rb"^CMAKE_HOME_DIRECTORY:\w+=(.+)", cache.read_bytes(), re.M)
        ):
            return find_root(Path(os.fsdecode(home[1])))
    return find_root(start)


def state_folder(parent: Path) -> Path:
    (folder := parent / ".kbisect").mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    return folder


class Tree:
    def __init__(self, log: Journal) -> None:
        self._journal = log
        self._overlay: Overlay = {}

    def original(self, file: Path) -> bytes:
        """As it is with no patch."""
        entry = self._unpatched(file)
        return entry.data if entry else file.read_bytes()

    def lay(self, overlay: Overlay) -> list[Path]:
        """Puts another version of the project under the patches. Returns the files that it had to write."""
        self._overlay = overlay
        return self.show({})

    def show(self, files: Mapping[Path, bytes]) -> list[Path]:
        """Makes these the only patches to the sources. Returns the files that it had to write."""
        wanted = {**self._journal.originals, **self._overlay}
        wanted |= {file: Entry(data, file.stat().st_mode) for file, data in files.items()}
        changed = {file: entry for file, entry in wanted.items() if read_entry(file) != entry}
        for file in changed:
            if file in self._journal.originals and not self._journal.is_ours(file):
                raise CannotJudge(f"{file} was edited while kbisect was trying patches on it")
        if changed:
            self._journal.write(changed)
        return list(changed)

    def _unpatched(self, file: Path) -> Entry | None:
        return self._overlay[file] if file in self._overlay else self._journal.originals.get(file)

    def touch(self, files: Iterable[Path]) -> None:
        """Has the build remake them, now and again after the sources are put back."""
        self._journal.touched.update(files := list(files))
        self._journal.save()
        for file in files:
            journal.touch(file)

    def keep(self) -> None:
        self._journal.forget()

    def restore(self) -> list[str]:
        self._overlay = {}
        return self._journal.roll_back()


@contextmanager
def borrowed(root: Path, warn: Callable[[str], object]) -> Iterator[Tree]:
    path = state_folder(root) / "journal.json"
    with path.with_name("lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CannotJudge(f"another kbisect is at work in {root}") from None
        if path.exists():
            warn("An earlier run was cut off. Putting the sources back first.")
        for warning in Journal.load(path).roll_back():
            warn(warning)
        tree = Tree(Journal(path))
        with _watchdog(path, lock.fileno()):
            try:
                yield tree
            finally:
                for warning in tree.restore():
                    warn(warning)


@contextmanager
def _watchdog(path: Path, lock: int) -> Iterator[None]:
    """It shares the lock, so no other run starts before it has finished."""
    command = [sys.executable, "-I", journal.__file__, str(path)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, pass_fds=[lock], start_new_session=True
    ) as watchdog:
        assert watchdog.stdin
        pipe = watchdog.stdin.fileno()

        def tell(leader: int) -> None:
            os.write(pipe, b"%d\n" % leader)

        children.listeners.append(tell)
        try:
            yield
        finally:
            children.listeners.remove(tell)
