"""Where a project's root is, and where kbisect keeps its state for it."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import platformdirs

from kbisect.support import cache
from kbisect.support.errors import CannotJudge

BUILD_MARKS = ("CMakeCache.txt", "meson-info/meson-info.json")


def find_root(start: Path) -> Path:
    """The repository's root or, outside one, the folder itself."""
    return next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), start)


def up_to_the_root(start: Path) -> list[Path]:
    """It and the folders above it, as far as the repository's root if there is one."""
    folders = [start, *start.parents]
    last = next((number for number, each in enumerate(folders) if (each / ".git").exists()), len(folders))
    return folders[: last + 1]


def project_root(start: Path) -> Path:
    """The root of the sources, which a build folder may lie outside of."""
    return find_root(sources_of_build(start) or start)


def is_build_folder(folder: Path) -> bool:
    """Of CMake or Meson."""
    return any((folder / each).is_file() for each in BUILD_MARKS)


def sources_of_build(start: Path) -> Path | None:
    """The folder of the top CMakeLists.txt or meson.build, if `start` is in a build folder."""
    folders = (start, *start.parents)
    homes = (cmake_settings(each).get("CMAKE_HOME_DIRECTORY") or _meson_sources(each) for each in folders)
    return next((Path(home) for home in homes if home), None)


def _meson_sources(folder: Path) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads((folder / BUILD_MARKS[1]).read_bytes())["directories"]["source"])
    return None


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


def own_builds(root: Path) -> Path:
    """The folder of what kbisect builds by itself."""
    return state_path(root) / "builds"


def state_folder(parent: Path) -> Path:
    folder = state_path(parent)
    # A cloned repository can bring links here, to have kbisect write wherever they point.
    if link := next(filter(Path.is_symlink, (folder, *folder.glob("*"))), None):
        raise CannotJudge(f"{link} is a symbolic link, through which kbisect does not write. Delete it.")
    folder.mkdir(parents=True, exist_ok=True)
    if not (ignore := folder / ".gitignore").exists() or not ignore.stat().st_size:
        ignore.write_text("*\n")
    return folder
