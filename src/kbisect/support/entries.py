"""Reads and writes the user's files, so that a full disk or a kill leaves what can be put right."""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from kbisect.model.variants import Entry


def read_entry(file: Path) -> Entry | None:
    """As for git, nothing lies behind a linked folder: that is another file, perhaps outside the tree."""
    if _is_behind_link(file):
        return None
    if file.is_symlink():
        return Entry(os.fsencode(os.readlink(file)), stat.S_IFLNK)
    return Entry(file.read_bytes(), file.stat().st_mode) if file.is_file() else None


def reserved_folders(file: Path, root: Path) -> set[str]:
    """Those on its way down from the root that hold no sources, and that no patch may reach."""
    return {".git", ".kbisect"}.intersection(file.relative_to(root).parts)


def write_whole(path: Path, data: bytes) -> None:
    """For kbisect's own files: after any crash there is the old one or the new."""
    path.parent.mkdir(exist_ok=True)  # a build may run `git clean`
    draft = path.with_suffix(".new")
    try:
        with naming(path), draft.open("wb") as out:
            out.write(data)
            out.flush()
            os.fsync(out.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def touch(file: Path) -> None:
    """By the fine clock too: the file system's own may not have ticked since the last output was built."""
    os.utime(file)
    if file.stat().st_mtime_ns < (now := time.time_ns()):
        with suppress(PermissionError):  # only its owner may choose the time
            os.utime(file, ns=(now, now))


def is_compiled(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(8).startswith((b"\x7fELF", b"!<arch>"))
    return False


def remove_compiled(files: Iterable[Path]) -> None:
    for file in files:
        if file.is_file() and is_compiled(file):
            file.unlink()


def data_of(entry: Entry | None) -> bytes:
    return entry.data if entry else b""


def digest_of(entry: Entry | None) -> str:
    return sha256(entry.data).hexdigest() if entry else ""


def files_in(folder: Path) -> list[Path]:
    return [Path(place, name) for place, _, names in os.walk(folder) for name in names]


def _is_behind_link(file: Path) -> bool:
    return any(folder.is_symlink() for folder in file.parents)


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """The error of a write to a full disk names no file."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(file)
        raise


def clear(file: Path, entry: Entry | None) -> None:
    """Removes what cannot be written over."""
    now = read_entry(file)
    if now and now != entry and (not entry or stat.S_ISLNK(entry.mode) or stat.S_ISLNK(now.mode)):
        file.unlink()


def put(file: Path, entry: Entry | None, is_lasting: bool = False) -> None:
    if not entry or (now := read_entry(file)) == entry:
        return
    if _is_behind_link(file):
        raise OSError(f"{file} lies behind a symbolic link, through which kbisect does not write")
    for folder, _, _ in os.walk(file, topdown=False):
        os.rmdir(folder)
    file.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISLNK(entry.mode):
        file.symlink_to(os.fsdecode(entry.data))
        return
    # Over the old bytes, which keeps the owner and hard links, and takes no new room on a full disk.
    size = len(data_of(now))
    with naming(file):
        try:
            with file.open("ab") as out:  # first, so that a full disk leaves the old version whole
                out.write(entry.data[size:])
        except OSError:
            with suppress(OSError):
                os.truncate(file, size) if now else file.unlink()
            raise
        with file.open("r+b") as out:
            out.write(entry.data[:size])
            out.truncate(len(entry.data))
            if is_lasting:
                os.fsync(out.fileno())
    if entry.mode and entry.mode != file.stat().st_mode:
        file.chmod(entry.mode)
    touch(file)
