"""Where a project's root is, and where kbisect keeps its state for it."""

import os
import re
from pathlib import Path

import platformdirs

from kbisect.support import cache
from kbisect.support.errors import CannotJudge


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
