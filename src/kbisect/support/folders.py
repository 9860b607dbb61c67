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
    return find_root(cmake_sources(start) or start)


def cmake_sources(start: Path) -> Path | None:
    """The folder of the top CMakeLists.txt, if `start` is in a CMake build folder."""
    homes = (cmake_settings(folder).get("CMAKE_HOME_DIRECTORY") for folder in (start, *start.parents))
    return next((Path(home) for home in homes if home), None)


def cmake_settings(folder: Path) -> dict[str, str]:
    """Nothing if it is no build folder."""
    text = os.fsdecode(file.read_bytes()) if (file := folder / "CMakeCache.txt").is_file() else ""
    return dict(re.findall(r"^(\w+):\w+=(.*)", text, re.M))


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
