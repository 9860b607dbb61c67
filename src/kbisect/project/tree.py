"""The user's sources, patched in place under a lock and a journal."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import platformdirs

from kbisect import cache, children
from kbisect.errors import CannotJudge
from kbisect.project import journal
from kbisect.project.journal import Entry, Journal, read_entry

# How another version of the project differs from the user's.
Overlay = Mapping[Path, Entry | None]

_JOURNAL = "journal.json"
# The watchdog sees the standard library and this very kbisect, and no module that a patch could touch.
_RUN_SCRIPT = (
    "import runpy, sys; sys.path.append(sys.argv[1]); del sys.argv[:2]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
_LOCK_TRIES = 30  # a tenth of a second apart: the watchdog of a run that was just killed may hold it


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


def state_path(parent: Path) -> Path:
    """A tree that cannot be written has its state in the user's home."""
    folder = parent / ".kbisect"
    if os.access(folder if folder.exists() else parent, os.W_OK):
        return folder
    return platformdirs.user_state_path("kbisect") / cache.digest(str(parent.resolve()))


def state_folder(parent: Path) -> Path:
    folder = state_path(parent)
    # A cloned repository can bring links here, to have kbisect write wherever they point.
    if link := next(filter(Path.is_symlink, (folder, *folder.glob("*"))), None):
        raise CannotJudge(f"{link} is a symbolic link, through which kbisect does not write. Delete it.")
    folder.mkdir(parents=True, exist_ok=True)
    if not (ignore := folder / ".gitignore").exists() or not ignore.stat().st_size:
        ignore.write_text("*\n")
    return folder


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
            if folder != self._journal.root and os.path.exists(folder / ".kbisect" / _JOURNAL):
                raise CannotJudge(f"another kbisect is at work in {folder}, or was cut off there")
        if file.is_file() and file not in self._journal.touched and file.stat().st_mtime_ns > self._start:
            self._saved_meanwhile.add(file)

    def touch(self, files: Iterable[Path]) -> None:
        """Has the build remake them, now and again after the sources are put back."""
        self._journal.touched.update(files := [file.resolve() for file in files])
        self._journal.save()
        for file in files:
            journal.touch(file)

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


class _Hold(NamedTuple):
    log: Journal
    lock: int
    mark: str  # the variable by which the processes of a run in this tree are known
    folders: Sequence[Path]  # temporary ones, the first on this machine


@contextmanager
def locked(root: Path, warn: Callable[[str], object], is_spread: bool = False) -> Iterator[_Hold]:
    """For reading the sources as the user left them: whatever a killed run left behind is cleared first."""
    state, root = state_folder(root), root.resolve()
    with (state / "lock").open("a") as lock:
        _acquire(lock.fileno(), root)
        status = os.fstat(lock.fileno())
        # The same for the next run, which may have to clear up after this one.
        name, seal = cache.digest(f"{status.st_dev} {status.st_ino}"), f"{status.st_ino} {status.st_mtime_ns}"
        mark, prefix = f"KBISECT_TREE_{name}", f"kbisect-{name[:8]}"
        children.stop_marked(mark)
        places = [Path(tempfile.gettempdir()), state]
        _remove(each for place in places for each in place.glob(f"{prefix}*"))
        _recover(state / _JOURNAL, root, seal, warn)
        usual, folders = tempfile.tempdir, list[Path]()
        try:
            with children.uninterrupted():
                # Other nodes see the project, but not this one's temporary folder.
                folders += (
                    Path(tempfile.mkdtemp(prefix=prefix, dir=each)) for each in places[: 1 + is_spread]
                )
            tempfile.tempdir = str(folders[0])
            yield _Hold(Journal(state / _JOURNAL, root, seal), lock.fileno(), mark, folders)
        finally:
            tempfile.tempdir = usual
            _remove(folders)


def _remove(folders: Iterable[Path]) -> None:
    with children.uninterrupted():
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


def _acquire(lock: int, root: Path) -> None:
    for _ in range(_LOCK_TRIES):
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.1)
    raise CannotJudge(f"another kbisect is at work in {root}")


def _recover(path: Path, root: Path, seal: str, warn: Callable[[str], object]) -> None:
    if (notes := journal.notes_of(path)).is_file():
        for line in os.fsdecode(notes.read_bytes()).splitlines():
            warn(f"When an earlier run was cut off: {journal.printable(line)}")
        notes.unlink()
    log = Journal.load(path, root, seal)
    if path.exists():
        warn("An earlier run was cut off. Putting the sources back first.")
    with children.uninterrupted():
        for warning in log.roll_back():
            warn(journal.printable(warning))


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
                    _remove(hold.folders)
                    watchdog.kill()
                    watchdog.wait()
                    for warning in tree.unsaid:
                        warn(warning)


def _start_watchdog(hold: _Hold) -> subprocess.Popen[bytes]:
    """It shares the lock, so no other run starts before it has finished."""
    log, script = hold.log, Path(journal.__file__)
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
