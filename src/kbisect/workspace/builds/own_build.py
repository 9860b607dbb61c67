"""A program that kbisect compiles and links by itself, in a folder of its own."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from kbisect.support import cache
from kbisect.support.entries import write_whole
from kbisect.support.environment import with_variables
from kbisect.support.folders import own_builds, state_folder
from kbisect.support.shell import Command
from kbisect.workspace.builds.build import Build
from kbisect.workspace.builds.database import database_text, read_database
from kbisect.workspace.builds.recipes import INPUT_FILES, Recipe
from kbisect.workspace.builds.rehearsal import Plan
from kbisect.workspace.builds.side_ptx import compile_cached, compiled_before, side_by_side

_STEPS = ".kbisect-commands.json"  # in the form of a compilation database
_LINKED = ".kbisect-linked"  # the digest of what the program was made from


@dataclass(frozen=True)
class OwnBuild(Build):
    """Its objects come from the cache, which knows them by their contents."""

    steps: tuple[Recipe, ...] = ()  # one for each source, and then the link

    def __str__(self) -> str:
        first, *more = (each.sources[0].name for each in self.steps[:-1])
        return f"nvcc {first}" + f" and {len(more)} more" * bool(more)

    @property
    def program(self) -> Path:
        assert self.steps[-1].output
        return self.steps[-1].output

    def plan_after(self, edited: Set[Path]) -> Plan:
        commands = tuple(Command(each.directory, each.words) for each in self.steps)
        return Plan(commands, True, frozenset(each.output for each in self.steps if each.output))

    def run(self, environment: Mapping[str, str] | None = None) -> str:
        *compiling, link = self.steps
        with with_variables(environment or {}):
            objects = side_by_side(self._compile, compiling)
        linked, digest = self.directory / _LINKED, cache.digest(*link.words, *map(str, objects))
        if self.program.exists() and linked.exists() and linked.read_text() == digest:
            self.program.touch()  # a source that was put back is newer, and yet the same
            return ""
        linked.unlink(missing_ok=True)
        for recipe, made in zip(compiling, objects, strict=True):
            shutil.copyfile(made, str(recipe.output))
        log = Build(link.directory, link.words, seconds=self.seconds).run(environment)
        linked.write_text(digest)
        return log

    def _compile(self, recipe: Recipe) -> Path:
        return compile_cached(_for_the_cache(recipe), recipe.directory, ".o", self.seconds)[0]

    @property
    def known_inputs(self) -> set[Path] | None:
        known = [compiled_before(_for_the_cache(each), each.directory, ".o") for each in self.steps[:-1]]
        return {file for each in known if each for file in each[1]} if all(known) else None

    def with_compiler(self, nvcc: Path, folder: Path) -> OwnBuild:
        """The same program from another toolkit, in another folder."""

        def moved(recipe: Recipe) -> Recipe:
            words = [each.replace(str(self.directory), str(folder)) for each in recipe.words]
            return Recipe(recipe.directory, (str(nvcc) if recipe.is_nvcc else words[0], *words[1:]))

        return replace(self, directory=folder, steps=tuple(map(moved, self.steps))).saved()

    def saved(self) -> OwnBuild:
        """So that it is found again from its program, by `repro` too."""
        self.directory.mkdir(parents=True, exist_ok=True)
        write_whole(self.directory / _STEPS, database_text(self.steps))
        return self


def _for_the_cache(recipe: Recipe) -> list[str]:
    return recipe.without("", "-o")


def folder_for(origin: Path, root: Path) -> Path:
    """`origin` is the user's source or program."""
    state_folder(root)
    (folder := own_builds(root) / cache.digest(str(origin))[:8]).mkdir(parents=True, exist_ok=True)
    return folder


def own_build(program: Path, compiling: Sequence[Recipe], linker: Recipe, seconds: float) -> OwnBuild:
    """`compiling` may name any outputs, and several sources each. `linker` has only flags and libraries."""
    units = [(recipe, source) for recipe in compiling for source in recipe.sources]
    objects = [
        str(program.with_name(f"{number}-{source.name}.o")) for number, (_, source) in enumerate(units)
    ]
    steps = [
        Recipe(
            recipe.directory,
            (
                *recipe.without(f"-c|{INPUT_FILES}|--?shared", "-o"),
                *["-c"] * (not recipe.has("-dc|--device-c")),
                str(source),
                "-o",
                made,
            ),
        )
        for (recipe, source), made in zip(units, objects, strict=True)
    ]
    link = Recipe(linker.directory, (linker.words[0], *objects, *linker.words[1:], "-o", str(program)))
    return OwnBuild(program.parent, ("nvcc",), seconds=seconds, steps=(*steps, link))


def own_build_of(program: Path, seconds: float) -> OwnBuild | None:
    if not (file := program.with_name(_STEPS)).is_file():
        return None
    return OwnBuild(program.parent, ("nvcc",), seconds=seconds, steps=tuple(read_database(file)))
