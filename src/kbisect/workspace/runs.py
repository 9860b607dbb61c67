"""The numbered folders under .kbisect, of which only the most recently used are kept."""

import fcntl
import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kbisect.support.folders import state_folder
from kbisect.workspace import outputs

KEPT = 50

# Only a folder with this file is ever removed. Its time is that of the last use, and its users lock it.
_MARK = ".kbisect-disposable"


def new_run_folder(parent: Path) -> Path:
    """It is not removed while this process lives."""
    state = state_folder(parent)
    for number in itertools.count(max((int(each.name) for each in _numbered(state)), default=0) + 1):
        with suppress(FileExistsError):  # another run was quicker
            (folder := state / f"{number:04}").mkdir()
            break
    (draft := folder / f"{_MARK}.new").touch()
    _hold(draft)
    draft.rename(folder / _MARK)
    for old in disposable(state)[KEPT:]:
        with suppress(OSError):
            if old.resolve() != _last(state):
                remove(old)
    return folder


def use(folder: Path) -> None:
    """It counts as new again, and is not removed while this process lives."""
    with suppress(OSError):  # it is not disposable
        _hold(folder / _MARK)
        os.utime(folder / _MARK)


def keep(path: Path) -> None:
    """The user chose this place, so a run folder that holds it is theirs from now on."""
    for folder in (place := path.resolve(), *place.parents):
        if folder.name.isdecimal():
            (folder / _MARK).unlink(missing_ok=True)


def disposable(state: Path) -> list[Path]:
    """The most recently used first."""
    used = {}
    for folder in _numbered(state):
        with suppress(OSError):
            if not folder.is_symlink():
                used[folder] = (folder / _MARK).stat().st_mtime_ns, int(folder.name)
    return sorted(used, key=used.__getitem__, reverse=True)


def users_file(folder: Path) -> Path | None:
    """One that kbisect did not write, or that was changed since. The whole folder stays for its sake."""
    with suppress(FileNotFoundError):  # another kbisect removed it
        return next((each for each in outputs.foreign_files(folder) if each != folder / _MARK), None)
    return None


def remove(folder: Path) -> bool:
    """False if it is in use, holds a file of the user's, or is no longer disposable."""
    try:
        with (mark := folder / _MARK).open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if users_file(folder):
                return False
            # The mark goes last, so that a removal that is cut off is finished by the next.
            outputs.discard_all(folder)
            if set(folder.iterdir()) != {mark}:
                return False
            mark.unlink()
    except (BlockingIOError, FileNotFoundError):
        return False
    if folder.resolve() == _last(folder.parent):
        (folder.parent / "last").unlink(missing_ok=True)
    folder.rmdir()
    return True


def _numbered(state: Path) -> Iterator[Path]:
    return (each for each in state.iterdir() if each.name.isdecimal())


def _hold(mark: Path) -> None:
    fcntl.flock(os.open(mark, os.O_RDONLY), fcntl.LOCK_SH)


def _last(state: Path) -> Path | None:
    """What `kbisect repro` would take."""
    with suppress(FileNotFoundError):
        return Path(os.fsdecode((state / "last").read_bytes())).resolve()
    return None
