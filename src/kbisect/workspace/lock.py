"""One kbisect at a time in a tree, and recovery from one that was killed."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from kbisect.support import cache, children
from kbisect.support.errors import CannotJudge
from kbisect.support.folders import state_folder
from kbisect.support.text import printable
from kbisect.workspace.journal import Journal, notes_of

JOURNAL = "journal.json"
_LOCK_TRIES = 30  # a tenth of a second apart: the watchdog of a run that was just killed may hold it


class Hold(NamedTuple):
    log: Journal
    lock: int
    mark: str  # the variable by which the processes of a run in this tree are known
    folders: Sequence[Path]  # temporary ones, the first on this machine


@contextmanager
def locked(root: Path, warn: Callable[[str], object], is_spread: bool = False) -> Iterator[Hold]:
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
        remove_folders(each for place in places for each in place.glob(f"{prefix}*"))
        _recover(state / JOURNAL, root, seal, warn)
        usual, folders = tempfile.tempdir, list[Path]()
        try:
            with children.uninterrupted():
                # Other nodes see the project, but not this one's temporary folder.
                folders += (
                    Path(tempfile.mkdtemp(prefix=prefix, dir=each)) for each in places[: 1 + is_spread]
                )
            tempfile.tempdir = str(folders[0])
            yield Hold(Journal(state / JOURNAL, root, seal), lock.fileno(), mark, folders)
        finally:
            tempfile.tempdir = usual
            remove_folders(folders)


def remove_folders(folders: Iterable[Path]) -> None:
    with children.uninterrupted():
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


def remove_own_builds(folder: Path) -> bool:
    """False if a kbisect is at work in their tree."""
    with folder.with_name("lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        remove_folders([folder])
    return True


def _acquire(lock: int, root: Path) -> None:
    for _ in range(_LOCK_TRIES):
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.1)
    raise CannotJudge(f"another kbisect is at work in {root}")


def _recover(path: Path, root: Path, seal: str, warn: Callable[[str], object]) -> None:
    if (notes := notes_of(path)).is_file():
        for line in os.fsdecode(notes.read_bytes()).splitlines():
            warn(f"When an earlier run was cut off: {printable(line)}")
        notes.unlink()
    log = Journal.load(path, root, seal)
    if path.exists():
        warn("An earlier run was cut off. Putting the sources back first.")
    with children.uninterrupted():
        for warning in log.roll_back():
            warn(printable(warning))
