"""A command that rebuilds tests, and what it is known to run."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kbisect.support import tools
from kbisect.support.defaults import DEFAULT_BUILD_TIMEOUT
from kbisect.support.errors import CannotJudge, DoesNotCompile
from kbisect.support.shell import commands_in
from kbisect.workspace.builds.architectures import refused_architecture, remedy_for_architecture
from kbisect.workspace.builds.ninja import ninja_call
from kbisect.workspace.builds.recipes import SOURCE_SUFFIXES, Recipe, recipes_of
from kbisect.workspace.builds.rehearsal import Make, Plan, database, plan_of, rehearse

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_LEAST_ROOM = 1 << 20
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
            self.command, self.directory, self.seconds, {**build_environment(), **(environment or {})}
        )
        log = done.stdout + done.stderr
        if done.returncode:  # with -v, nvcc prints each of its steps
            errors = tools.telling_lines(re.sub(r"(?m)^#\$ .*\n", "", log))
            if number := refused_architecture(log):
                errors += "\n" + remedy_for_architecture(number, self.nvcc, self.directory)
            raise DoesNotCompile(errors, log)
        return log

    @cached_property
    def plan(self) -> Plan:
        return self.plan_after(frozenset())

    def plan_after(self, edited: Set[Path]) -> Plan:
        """What it would run after an edit to these files, or else to every source. Nothing is run."""
        match self.core:
            case ("make", *_):
                tools.require("make")
                return rehearse(Make(self.core, self.directory, build_environment()), self.seconds, edited)
            case ("ninja", *_):
                ninja, targets = ninja_call(self.core, self.directory)
                return ninja.plan(targets)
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
        """As a rule for make, if the build keeps them in place of the compiler's own list."""
        is_ninja = self.core[:1] == ("ninja",)
        return ninja_call(self.core, self.directory)[0].dependencies(output) if is_ninja else None

    @property
    def known_inputs(self) -> set[Path] | None:
        """Every file that it reads, where that is certain."""
        return None

    def make_variables(self) -> list[tuple[str, str]]:
        """Those that its makefiles set."""
        text = database(Make(self.core, self.directory, build_environment()), self.seconds)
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


def build_environment() -> dict[str, str]:
    """Without the flags of a make that kbisect may be running under, and with messages in English."""
    inherited = {
        name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")
    }
    return {**inherited, "LANGUAGE": "en"}
