"""How a test is rebuilt: Make, CMake with Make or Ninja, or the user's own command."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kbisect import tools
from kbisect.defaults import DEFAULT_BUILD_TIMEOUT
from kbisect.errors import CannotJudge
from kbisect.project.recipes import Recipe, parse_recipes

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_JOBS = f"-j{len(os.sched_getaffinity(0))}"
_LEAST_ROOM = 1 << 20
_STARVED = re.compile(
    r".*(No space left on device|Disk quota exceeded|File size limit exceeded|Killed signal terminated|"
    r"\*\*\* \[.*\] (Killed|Terminated|Error 137)).*"
)


@dataclass(frozen=True)
class BuildResult:
    succeeded: bool
    log: str


@dataclass(frozen=True)
class Build:
    directory: Path
    command: tuple[str, ...]
    dry_run: tuple[str, ...] = ()  # prints every command, and runs none
    seconds: float = DEFAULT_BUILD_TIMEOUT

    def __str__(self) -> str:
        return self.command[-1] if self.command[0] == "sh" else shlex.join(self.command)

    def run(self, environment: Mapping[str, str] | None = None) -> BuildResult:
        done = run_compiler(
            self.command, self.directory, self.seconds, {**_environment(), **(environment or {})}
        )
        return BuildResult(done.returncode == 0, done.stdout + done.stderr)

    @cached_property
    def dry_run_text(self) -> str:
        if not self.dry_run:
            return ""
        return tools.attempt(self.dry_run, self.directory, env=_environment(), seconds=self.seconds).stdout

    @cached_property
    def recipes(self) -> list[Recipe]:
        return parse_recipes(self.dry_run_text, self.directory)

    @property
    def nvcc(self) -> str | None:
        return next((recipe.words[0] for recipe in self.recipes if recipe.is_nvcc), None)


def run_compiler(
    command: Sequence[str | Path],
    directory: Path,
    seconds: float,
    environment: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Raises where it fails by the machine's fault, which must not be taken for that of the sources."""
    done = tools.attempt(command, directory, env=environment, seconds=seconds)
    if done.returncode < 0:
        raise CannotJudge(f"the build was killed by signal {-done.returncode}")
    if done.returncode:
        if line := next(filter(None, map(_STARVED.match, (done.stdout + done.stderr).splitlines())), None):
            raise CannotJudge(f"the machine stopped the build: {line[0].strip()[-300:]}")
        for folder in (directory, tempfile.gettempdir()):
            if (disk := shutil.disk_usage(folder)).total and disk.free < _LEAST_ROOM:
                raise CannotJudge(f"the build failed, and the disk of {folder} is full")
    return done


def _environment() -> dict[str, str]:
    """Without the flags of a make that kbisect may be running under, and with messages in English."""
    inherited = {
        name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")
    }
    return {**inherited, "LANGUAGE": "en"}


def custom_build(command: str, directory: Path, seconds: float = DEFAULT_BUILD_TIMEOUT) -> Build:
    words = shlex.split(command)
    dry_run: tuple[str, ...] = ()
    if set(command) & set(";&|<>$`"):
        pass
    elif words[:1] == ["make"]:
        dry_run = (*words, *_make_dry_run(directory))
    elif (
        words[:2] == ["cmake", "--build"]
        and len(words) > 2
        and (found := _cmake_build(directory / words[2], None, seconds))
    ):
        return replace(found, command=("sh", "-c", f"cd {shlex.quote(str(directory))} && {command}"))
    if not dry_run and words and parse_recipes(command, directory):
        dry_run = ("printf", "%s", command)
    return Build(directory, ("sh", "-c", command), dry_run, seconds)


def detect_build(program: Path, start: Path, seconds: float = DEFAULT_BUILD_TIMEOUT) -> Build | None:
    for folder in _folders(program, start):
        if (folder / "CMakeCache.txt").exists():
            return _cmake_build(folder, program, seconds)
    makefile_folders = [
        folder for folder in _folders(program, start) if any((folder / name).exists() for name in MAKEFILES)
    ]
    for folder in makefile_folders:
        for target in (
            os.path.relpath(program, folder),
            f"./{os.path.relpath(program, folder)}",
            str(program),
        ):
            if target.startswith("-") or "=" in target:
                continue  # make would take it for an option or a variable, and expand it
            build = Build(folder, ("make", _JOBS, target), ("make", *_make_dry_run(folder), target), seconds)
            if build.recipes:
                return build
    # No rule has the program's name: it is a script, or a by-product of the default target.
    defaults = (
        Build(folder, ("make", _JOBS), ("make", *_make_dry_run(folder)), seconds)
        for folder in makefile_folders
    )
    return next((build for build in defaults if program.exists() and build.recipes), None)


def _folders(program: Path, start: Path) -> Iterator[Path]:
    for folder in program.parents:
        yield folder
        if (folder / ".git").exists():
            break
    yield start


def _make_dry_run(folder: Path) -> tuple[str, ...]:
    # Even a dry run remakes makefiles, and with -B all of them; -o spares those that can be named.
    spared = [
        *MAKEFILES,
        *(
            path.name
            for pattern in ("*.mk", ".*.mk", "*.d", "config.status")
            for path in folder.glob(pattern)
        ),
    ]
    return ("-n", "-B", "-k", "-w", *(f"--old-file={name}" for name in spared))


def _cmake_build(folder: Path, program: Path | None, seconds: float) -> Build | None:
    folder = folder.resolve()
    if (folder / "build.ninja").exists():
        target = [os.path.relpath(program, folder)] if program else []
        if tools.attempt(["ninja", "-t", "query", *target], folder).returncode:
            target = []
        return Build(folder, ("ninja", *target), ("ninja", "-t", "commands", *target), seconds)
    if not (folder / "Makefile").exists():
        return None
    known = tools.attempt(["make", "help"], folder, seconds=seconds).stdout.split()
    target = [program.name] if program and program.name in known else []
    return Build(folder, ("make", _JOBS, *target), ("make", "-n", "-B", "-k", "-w", *target), seconds)
