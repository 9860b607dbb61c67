"""Files that kbisect derives, kept by the content they were made from, up to a limit.

A process that uses the cache shares its lock until it exits. Files are removed only by one that has it alone.
"""

import fcntl
import functools
import hashlib
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

from kbisect.support.errors import CannotJudge

DEFAULT_LIMIT = 2000  # MB

_TRIM_EVERY = 3600  # seconds
_LOCK = "kbisect.lock"  # its time is that of the last trim; it is empty before the first
_DRAFT = "kbisect-draft-"
_DIGEST = "[0-9a-f]{24}"
# The folder may be shared with other things, so kbisect removes only names that it gives.
_FOLDERS = ("compiled", "cupy", "kernels", "runtime")
_OUR_NAME = re.compile(
    rf"([a-z]+-)?{_DIGEST}(-\d+)*\.(cpp|cu|d|fatbin|json|o|ptx|so)|{_DIGEST}/lib[\w.-]+|({_DIGEST}/)?{_DRAFT}\w+"
    r"|[0-9a-f]{40}\.cubin"  # CuPy's
)
# These are folders, whose files are of use only together.
_BUNDLES = (f"triton/{'[A-Z2-7]' * 52}", "inductor/kbisect")
_making: dict[Path, threading.Lock] = {}  # so that runs side by side make a file once


class Entry(NamedTuple):
    used: float
    size: int
    path: Path


def location() -> Path:
    return Path(os.environ.get("KBISECT_CACHE") or platformdirs.user_cache_dir("kbisect")).absolute()


def root() -> Path:
    """The cache's folder, from which nothing is removed while this process lives."""
    _enter(folder := location())
    return folder


def digest(*parts: str | bytes) -> str:
    hasher = hashlib.blake2b(digest_size=12)
    for part in parts:
        data = os.fsencode(part)
        hasher.update(len(data).to_bytes(8, "little") + data)
    return hasher.hexdigest()


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The cached file `name`, which `make` writes if it is missing. A half-written file is never seen."""
    path = root() / name
    if path.exists():
        keep(path)
        return path
    with _making.setdefault(path, threading.Lock()):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=path.parent) as scratch:
                draft = Path(scratch) / path.name
                make(draft)
                draft.replace(path)
    return path


def keep(path: Path) -> None:
    """Notes that a cached file has been used."""
    with suppress(OSError):  # it is someone else's
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


def entries(folder: Path) -> Iterator[Entry]:
    for name in _FOLDERS:
        for path in (*folder.glob(f"{name}/*"), *folder.glob(f"{name}/*/*")):
            if _OUR_NAME.fullmatch(str(path.relative_to(folder / name))):
                with suppress(FileNotFoundError):
                    yield _entry(path)
    for path in (path for pattern in _BUNDLES for path in folder.glob(pattern)):
        with suppress(FileNotFoundError):
            files = [_entry(each) for each in path.rglob("*") if not each.is_dir()]
            yield Entry(max((each.used for each in files), default=0), sum(each.size for each in files), path)


def _entry(path: Path) -> Entry:
    status = path.lstat()
    return Entry(max(status.st_atime, status.st_mtime), status.st_size, path)


def clear() -> list[Entry]:
    """Returns what it removed."""
    if not any(entries(folder := location())):
        return []
    with (folder / _LOCK).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CannotJudge(
                f"another kbisect is using the cache in {folder}, so it was left alone"
            ) from None
        return _trim(folder, 0)


@functools.cache
def _enter(folder: Path) -> None:
    limit = _limit()
    with suppress(OSError):  # one that is read-only, or has no locks, still serves
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        status = os.fstat(lock)
        if not status.st_size or time.time() - status.st_mtime > _TRIM_EVERY:
            with suppress(OSError):  # it is in use, so a later run will do it
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _trim(folder, limit)
                os.write(lock, b"\n")
        fcntl.flock(lock, fcntl.LOCK_SH)


def _limit() -> int:
    text = os.environ.get("KBISECT_CACHE_MB") or str(DEFAULT_LIMIT)
    if not text.isdecimal():
        raise CannotJudge(f"KBISECT_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) * 10**6


def _trim(folder: Path, limit: int) -> list[Entry]:
    removed, total = [], 0
    for entry in sorted(entries(folder), reverse=True):
        is_draft = entry.path.name.startswith(_DRAFT)  # of a process that was killed
        total += 0 if is_draft else entry.size
        if not is_draft and limit and total <= limit:
            continue
        if entry.path.is_dir() and not entry.path.is_symlink():
            shutil.rmtree(entry.path)
        else:
            entry.path.unlink()
        removed.append(entry)
        if entry.path.parent.name not in _FOLDERS:
            with suppress(OSError):  # it holds more
                entry.path.parent.rmdir()
    return removed
