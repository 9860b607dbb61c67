"""How a test is rebuilt: Make, CMake with Make or Ninja, or the user's own command."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from kbisect.support import tools
from kbisect.support.defaults import DEFAULT_BUILD_TIMEOUT
from kbisect.support.errors import CannotJudge, DoesNotCompile
from kbisect.support.folders import cmake_settings
from kbisect.support.shell import commands_in
from kbisect.workspace.builds.cmake import folder_around, folder_built_by
from kbisect.workspace.builds.recipes import SOURCE_SUFFIXES, Recipe, recipes_of
from kbisect.workspace.builds.rehearsal import Make, Plan, database, has_own_rule, plan_of, rehearse

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_JOBS = f"-j{len(os.sched_getaffinity(0))}"
_LEAST_ROOM = 1 << 20
_LEADING_CD = re.compile(r"cd ('[^']+'|[\w./+-]+) && (?!.*\bcd )(.+)")
_STARVED = re.compile(
    r".*(No space left on device|Disk quota exceeded|File size limit exceeded|Killed signal terminated|"
    r"\*\*\* \[.*\] (Killed|Terminated|Error 137)).*"
)


@dataclass(frozen=True)
class Build:
    directory: Path
    command: tuple[str, ...]
    core: tuple[str, ...] = ()  # the make, ninja or line of shell that does the work, where that is known
    seconds: float = DEFAULT_BUILD_TIMEOUT

    def __str__(self) -> str:
        return self.command[-1] if self.command[0] == "sh" else shlex.join(self.command)

    def run(self, environment: Mapping[str, str] | None = None) -> str:
        """Returns the log."""
        done = run_compiler(
            self.command, self.directory, self.seconds, {**_environment(), **(environment or {})}
        )
        if done.returncode:  # with -v, nvcc prints each of its steps
            raise DoesNotCompile(tools.telling_lines(re.sub(r"(?m)^#\$ .*\n", "", done.stdout + done.stderr)))
        return done.stdout + done.stderr

    @cached_property
    def plan(self) -> Plan:
        return self.plan_after(frozenset())

    def plan_after(self, edited: Set[Path]) -> Plan:
        """What it would run after an edit to these files, or else to every source. Nothing is run."""
        match self.core:
            case ("make", *_):
                tools.require("make")
                return rehearse(Make(self.core, self.directory, _environment()), self.seconds, edited)
            case ("ninja", *_):
                listing = [*self._ninja, "-t", "commands", *self.core[len(self._ninja) :]]
                text = tools.attempt(listing, self.directory, seconds=self.seconds).stdout
                plan = plan_of(commands_in(text, self.directory))
                return replace(plan, targets=_ninja_outputs(self._ninja, self.directory))
            case ("sh", "-c", text):
                return plan_of(commands_in(text, self.directory))
        return Plan()

    @cached_property
    def recipes(self) -> list[Recipe]:
        return recipes_of(self.plan.commands)

    @property
    def nvcc(self) -> str | None:
        return next((recipe.words[0] for recipe in self.recipes if recipe.is_nvcc), None)

    @property
    def may_compile(self) -> bool:
        """The compiler may have no name yet, if that stands in an included file which is still to be made."""
        return (
            bool(self.recipes)
            or not self.plan.is_whole
            or any(
                "-o" in each.words and any(word.endswith(SOURCE_SUFFIXES) for word in each.words)
                for each in self.plan.commands
            )
        )

    def idle_products_of(self, sources: Set[Path]) -> set[Path]:
        """Those that hold one of these sources, and that it would not remake for an edit to it."""
        if not self.plan.idle_products:
            return set()
        objects = {
            each.output.resolve()
            for each in self.recipes
            if each.output and not sources.isdisjoint(map(Path.resolve, each.sources))
        }
        users = (named for each in self.plan.commands if not objects.isdisjoint(named := each.paths))
        return set().union(*users) & self.plan.idle_products

    def stored_dependencies(self, output: Path) -> bytes | None:
        """As a rule for make. Ninja deletes the compiler's list once it has read it."""
        if self.core[:1] != ("ninja",):
            return None
        target = os.path.relpath(output, self.directory)
        head, *lines = tools.attempt([*self._ninja, "-t", "deps", target], self.directory).stdout.split("\n")
        names = [target, *(line.removeprefix("    ") for line in lines if line)]
        made, *read = (re.sub(r"[ #]", r"\\\g<0>", each).replace("$", "$$") for each in names)
        return os.fsencode(f"{made}: {' '.join(read)}\n") if head.endswith("(VALID)") else None

    @property
    def _ninja(self) -> tuple[str, ...]:
        """Without its targets."""
        return self.core[: 3 if self.core[1:2] == ("-f",) else 1]

    def make_variables(self) -> list[tuple[str, str]]:
        """Those that its makefiles set."""
        text = database(Make(self.core, self.directory, _environment()), self.seconds)
        return re.findall(r"^# makefile .*\n(\w+) :?= (.*)$", text, re.M)


def shows_kernels(builds: Sequence[Build]) -> bool:
    """Whether their recipes can be taken for all that they compile."""
    return all(each.plan.is_whole for each in builds) and any(each.nvcc for each in builds)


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


def custom_build(
    command: str, directory: Path, seconds: float = DEFAULT_BUILD_TIMEOUT, programs: Sequence[Path] = ()
) -> Build:
    """However it is started, a CMake build runs the commands that stand in its folder."""
    if (move := _LEADING_CD.fullmatch(command)) and (inner := directory / shlex.split(move[1])[0]).is_dir():
        return custom_build(move[2], Path(os.path.normpath(inner)), seconds, programs)
    words, line = shlex.split(command), ("sh", "-c", command)
    if words[:1] == ["make"] and not set(command) & set(";&|<>$`\n"):
        own = Build(directory, line, tuple(words), seconds)
    else:
        own = Build(directory, line, line if recipes_of(commands_in(command, directory)) else (), seconds)
    named = folder_built_by(command, directory)
    folder = named.folder if named else next(filter(None, map(folder_around, programs)), None)
    if not folder or own.recipes or not (found := cmake_build(folder, programs, seconds, with_all=True)):
        return own
    found = replace(found, command=("sh", "-c", f"cd {shlex.quote(str(directory))} && {command}"))
    # A script may build in a container, whose compilers and folders are not ours.
    is_ours = named or (
        Path(cmake_settings(folder).get("CMAKE_CACHEFILE_DIR", "")).resolve() == folder.resolve()
        and all(map(shutil.which, {recipe.words[0] for recipe in found.recipes}))
    )
    return found if is_ours else own


def detect_build(program: Path, start: Path, seconds: float = DEFAULT_BUILD_TIMEOUT) -> Build | None:
    for folder in _folders(program, start):
        if (folder / "CMakeCache.txt").exists():
            return cmake_build(folder, [program], seconds)
    makefile_folders = [
        folder
        for folder in dict.fromkeys(_folders(program, start))
        if any((folder / name).exists() for name in MAKEFILES)
    ]
    # Make would take some names for an option or a variable, and expand them.
    named = (
        _make(folder, [target], seconds)
        for folder in makefile_folders
        for target in (os.path.relpath(program, folder), str(program))
        if not target.startswith("-")
        and "=" not in target
        and has_own_rule(Make(("make",), folder, _environment()), target, seconds)
    )
    # Where no rule has the program's name, it is a script, or a by-product of the default target.
    defaults = (
        build
        for build in (_make(folder, [], seconds) for folder in makefile_folders)
        if program.exists() or any(recipe.output == program for recipe in build.recipes)
    )
    return next((build for build in chain(named, defaults) if build.may_compile), None)


def _make(folder: Path, targets: Sequence[str], seconds: float) -> Build:
    return Build(folder, ("make", _JOBS, *targets), ("make", *targets), seconds)


def _folders(program: Path, start: Path) -> Iterator[Path]:
    for folder in program.parents:
        yield folder
        if (folder / ".git").exists():
            break
    yield start


def _ninja_outputs(ninja: Sequence[str], folder: Path) -> frozenset[Path]:
    listing = tools.attempt([*ninja, "-t", "targets", "all"], folder).stdout
    names = re.findall(r"^(.+): (?!phony$)\S+$", listing, re.M)
    return frozenset(Path(os.path.realpath(folder / name)) for name in names)


def cmake_build(
    folder: Path, programs: Sequence[Path], seconds: float = DEFAULT_BUILD_TIMEOUT, with_all: bool = False
) -> Build | None:
    """Of those programs that it has a target for, or else of everything."""
    folder, everything = folder.resolve(), ["all"] * with_all
    if (folder / "build.ninja").exists():
        paths = [os.path.relpath(each, folder) for each in programs]
        # Ninja Multi-Config has a file for each configuration, whose name is in its programs' paths.
        manifests = (f"build-{part}.ninja" for path in paths for part in Path(path).parts)
        ninja = next((("ninja", "-f", each) for each in manifests if (folder / each).exists()), ("ninja",))
        targets = [
            each for each in paths if not tools.attempt([*ninja, "-t", "query", each], folder).returncode
        ]
        command = (*ninja, *everything, *targets)
        return Build(folder, command, command, seconds)
    if not (folder / "Makefile").exists():
        return None
    names = re.findall(rb"^\.PHONY : (.+)$", (folder / "Makefile").read_bytes(), re.M)
    return _make(
        folder, [*everything, *(each.name for each in programs if os.fsencode(each.name) in names)], seconds
    )


def regenerate(folder: Path, seconds: float = DEFAULT_BUILD_TIMEOUT) -> None:
    """Has CMake bring a build folder's rules and tests up to date, and compiles nothing."""
    is_ninja = (folder / "build.ninja").exists()
    if is_ninja or (folder / "Makefile").exists():
        command = ("ninja", "build.ninja") if is_ninja else ("make", "cmake_check_build_system")
        Build(folder, command, seconds=seconds).run()
