"""Writes and deletes result files. Only one that kbisect wrote, and that is unchanged since, may go.

A manifest in each folder has the digests of what was written there. It is only asked about files that were
found some other way, so no name in it leads anywhere.
"""

import fcntl
import hashlib
import itertools
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MANIFEST = ".kbisect-written"
VERSION = 1

_DRAFT = ".kbisect-draft-"


class _Unreadable(Exception):
    """The manifest is not one that this release wrote, so it is not replaced either."""


def objection(path: Path) -> str | None:
    """Why a result may not take its place, in words that follow its name."""
    if path.is_symlink():
        return "is a symbolic link"
    if not path.exists():
        return None
    if not path.is_file():
        return "is a folder" if path.is_dir() else "is not a plain file"
    try:
        if not (noted := _read(path.parent).get(path.name)):
            return "is not known to be kbisect's"
        with path.open("rb") as file:
            is_unchanged = hashlib.file_digest(file, "sha256").hexdigest() == noted
    except _Unreadable as error:
        return f"is not known to be kbisect's, as {error}"
    except PermissionError:
        return "cannot be read"
    return None if is_unchanged else "was changed since kbisect wrote it"


def write(path: Path, data: bytes) -> Path:
    """Returns where it went: if a file of the user's has come in the way, beside that."""
    path.parent.mkdir(parents=True, exist_ok=True)
    others = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in itertools.count(1))
    with _locked(path.parent), _draft(path.parent, data) as draft:
        _discard(path)
        return next(each for each in itertools.chain([path], others) if _create(each, draft, data))


def fill(path: Path, data: bytes) -> None:
    """Into an empty file, which keeps its owner and its mode."""
    with _locked(path.parent), path.open("ab") as file:
        _note(path, hashlib.sha256(data).hexdigest())
        file.write(data)


def discard(path: Path) -> None:
    """Anything of the user's stays."""
    if path.is_file():
        with _locked(path.parent):
            _discard(path)


def foreign_files(folder: Path) -> Iterator[Path]:
    """All that is the user's in it, however deep."""
    for path in sorted(folder.iterdir()):
        if _is_folder(path):
            yield from foreign_files(path)
        elif not _is_bookkeeping(path) and objection(path):
            yield path


def discard_all(folder: Path) -> None:
    """Leaves in it only what is the user's."""
    for path in sorted(folder.iterdir(), key=_is_bookkeeping):
        if _is_folder(path):
            discard_all(path)
            with suppress(OSError):  # it is not empty
                path.rmdir()
        elif _is_bookkeeping(path):
            path.unlink(missing_ok=True)
        else:
            discard(path)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_bookkeeping(path: Path) -> bool:
    return path.name == MANIFEST or path.name.startswith(_DRAFT)


def _discard(path: Path) -> None:
    if path.exists() and not objection(path):
        path.unlink()
        _note(path, None)


def _create(path: Path, draft: Path, data: bytes) -> bool:
    """False if the name is taken."""
    if os.path.lexists(path):
        return False
    # Noted first, and there whole or not at all: no kill leaves a file of ours that looks like the user's.
    _note(path, hashlib.sha256(data).hexdigest())
    try:
        os.link(draft, path)  # unlike a rename, it never replaces
    except OSError:
        if os.path.lexists(path):
            return False
        draft.rename(path)  # this file system has no hard links
    return True


def _read(folder: Path) -> dict[str, str]:
    if not os.path.lexists(path := folder / MANIFEST):
        return {}
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        if path.is_file() and not path.is_symlink():
            if (content := json.loads(path.read_bytes()))["version"] > VERSION:
                raise _Unreadable(f"the {MANIFEST} beside it is from a newer kbisect")
            return dict(content["files"])
    raise _Unreadable(f"the {MANIFEST} beside it is damaged")


def _note(path: Path, digest: str | None) -> None:
    # Someone else's manifest must not cost the result. Unnoted, that counts as the user's from now on.
    with suppress(_Unreadable, PermissionError):
        present = set(os.listdir(folder := path.parent)) - {path.name}
        files = {name: each for name, each in _read(folder).items() if name in present}
        if files := files | ({path.name: digest} if digest else {}):
            text = json.dumps({"version": VERSION, "files": files}, indent=2) + "\n"
            with _draft(folder, text.encode()) as draft:
                draft.replace(folder / MANIFEST)
        else:
            (folder / MANIFEST).unlink(missing_ok=True)


@contextmanager
def _draft(folder: Path, data: bytes) -> Iterator[Path]:
    draft = folder / f"{_DRAFT}{uuid.uuid4().hex}"
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from None  # the draft's name tells nothing
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Jobs that run side by side may put their files into one folder."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
