"""Tells the files that a build writes from those that people do."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from kbisect import tools
from kbisect.errors import CannotJudge
from kbisect.project.build import Build
from kbisect.project.entries import files_in, reserved_folders
from kbisect.project.recipes import is_compiler
from kbisect.project.shell import Command

_MOST_BYTES = 1 << 30
_COMPILED = (b"\x7fELF", b"!<arch>")
_HARMLESS = ("make", "gmake", "cmake", "mkdir", "echo", "printf", "test", "[", "for")


def files_at_stake(commands: Iterable[Command], root: Path) -> set[Path]:
    """Those that the commands name, or name a folder of, and that someone could have edited."""
    named = {
        Path(os.path.realpath(each.directory / word))
        for each in commands
        if not is_compiler(each.words[0]) and Path(each.words[0]).name not in _HARMLESS
        for word in each.words[1:]
        if os.path.exists(each.directory / word)
        and not os.path.samefile(each.directory / word, each.directory)
    }
    files = {
        file
        for path in named
        if root in path.parents
        for file in files_in(path) or [path]
        if not reserved_folders(file, root) and _could_be_edited(file)
    }
    if sum(file.stat().st_size for file in files) > _MOST_BYTES:
        largest = max(files, key=lambda file: file.stat().st_size)
        raise CannotJudge(
            f"with another version, the build may write over {largest}, and kbisect keeps no more than "
            f"{_MOST_BYTES >> 30} GB of copies. Work in a second clone without it."
        )
    return files


def _could_be_edited(file: Path) -> bool:
    if file.is_symlink() or not file.is_file() or not os.access(file, os.R_OK):
        return False
    with file.open("rb") as opened:
        return not opened.read(8).startswith(_COMPILED) and not is_in_cmake_folder(file)


def is_in_cmake_folder(file: Path) -> bool:
    """One that holds no sources."""
    return any(
        (each / "CMakeCache.txt").exists() and not (each / "CMakeLists.txt").exists() for each in file.parents
    )


def is_generated(file: Path, builds: Sequence[Build], has_kernels: bool) -> bool:
    """Is a change to this source the build's own doing?"""

    def git(*question: str) -> bool:
        command = ["git", *question, "--", f"./{file.name}"]
        return (
            bool(shutil.which("git"))
            and file.parent.is_dir()
            and not tools.attempt(command, file.parent).returncode
        )

    if any(file in build.plan.targets for build in builds):
        return True
    if git("--literal-pathspecs", "ls-files", "--error-unmatch"):
        return False
    # Makefiles and scripts write such things as version.h without a rule for them.
    compiled = {each.resolve() for build in builds for recipe in build.recipes for each in recipe.sources}
    is_code = has_kernels or file in compiled or file.suffix == ".py"
    return not is_code or git("check-ignore", "-q") or is_in_cmake_folder(file)
