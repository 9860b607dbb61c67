"""The user's files that the build of another version may write over."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from kbisect.errors import CannotJudge
from kbisect.project.build import Build
from kbisect.project.entries import files_in, is_compiled, reserved_folders
from kbisect.project.generated import is_in_cmake_folder
from kbisect.project.recipes import is_compiler
from kbisect.project.rehearsal import Plan
from kbisect.project.shell import Command

_MOST_BYTES = 1 << 30
_HARMLESS = ("make", "gmake", "cmake", "mkdir", "echo", "printf", "test", "[", "for")


class Collateral:
    def __init__(self, builds: Sequence[Build], root: Path) -> None:
        """`builds` are those of the user's own version."""
        self._root, self._usual = root, {command for build in builds for command in build.plan.commands}
        # Their own build remakes these, so what they hold now may be out of date.
        self._due = _named_by(self._usual) & {file for build in builds for file in build.plan.targets}

    def at_stake(self, plans: Iterable[Plan]) -> set[Path]:
        """What make's unusual commands name, or name a folder of, and that someone could have edited."""
        unusual = (
            each for plan in plans if plan.targets for each in plan.commands if each not in self._usual
        )
        files = {
            file
            for path in _named_by(unusual)
            if self._root in path.parents
            for file in files_in(path) or [path]
            if file not in self._due and not reserved_folders(file, self._root) and _could_be_edited(file)
        }
        if sum(file.stat().st_size for file in files) > _MOST_BYTES:
            largest = max(files, key=lambda file: file.stat().st_size)
            raise CannotJudge(
                f"with another version, the build may write over {largest}, and kbisect keeps no more than "
                f"{_MOST_BYTES >> 30} GB of copies. Work in a second clone without it."
            )
        return files


def _named_by(commands: Iterable[Command]) -> set[Path]:
    """Less the folder that each runs in."""
    return {
        path
        for each in commands
        if not is_compiler(each.words[0]) and Path(each.words[0]).name not in _HARMLESS
        for path in each.paths
        if os.path.exists(path) and not path.samefile(each.directory)
    }


def _could_be_edited(file: Path) -> bool:
    if file.is_symlink() or not file.is_file() or not os.access(file, os.R_OK):
        return False
    return not is_compiled(file) and not is_in_cmake_folder(file)
