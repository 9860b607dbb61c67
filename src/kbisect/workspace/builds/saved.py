"""Copies of the user's objects and programs, so that their build is put back without compiling.

That build is still the project's own, under the journal. Only a compiler's work is done by copying, so the
build system keeps its records, and runs every other step, as it would after any edit.
"""

import filecmp
import os
import shlex
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from pathlib import Path

from kbisect.support import preloads
from kbisect.support.entries import digest_of, read_entry
from kbisect.support.errors import CannotJudge
from kbisect.support.shell import Command
from kbisect.workspace.builds.build import Build
from kbisect.workspace.builds.recipes import Recipe, is_compiler, with_link_scripts

_MOST_BYTES = 512 << 20
_HARMLESS = ("ar", "ranlib", "rm", "echo", "ln", ":", "true")
# With these a compiler writes more files, which would stay those of the patch.
_WRITES_MORE = (
    r".*(-keep|save-temps|split-dwarf|coverage|-fprofile|-fdump|stack-usage|callgraph-info|-gensrc|"
    r"-Map|--dependency-file|-Wp,|-Wa,|-MJ).*"
)


class SavedProducts:
    def __init__(self, builds: Iterable[Build], sources: Mapping[Path, str]) -> None:
        """The builds are up to date. `sources` has the digest of each file that they are known to read."""
        self._sources, self._start, self._room = sources, time.time_ns(), _MOST_BYTES
        self._unsaved = {each: (build, _stamp(each)) for build in builds for each in _replaceable(build)}
        self._folder: Path | None = None
        self._copies: dict[Path, Path] = {}  # of each output

    def save(self, outdated: Set[Path]) -> None:
        """Before a build, what it may make anew because of these sources."""
        for recipe in list(self._unsaved) if outdated else ():
            if recipe.links or not outdated.isdisjoint(map(Path.resolve, recipe.sources)):
                build, stamp = self._unsaved.pop(recipe)
                if stamp and stamp == _stamp(recipe) and stamp[0] <= self._room:
                    self._room -= stamp[0]
                    with suppress(OSError):  # the disk is full, so it is compiled instead
                        self._copy(recipe, build)

    def variables(self) -> dict[str, str]:
        """For the build that is to take the copies."""
        with suppress(CannotJudge, OSError):
            if self._folder:
                link = preloads.linked_into(self._folder, Path(__file__).with_suffix(".c"))
                return {**preloads.for_a_build(str(link)), "KBISECT_SAVED": str(self._folder)}
        return {}

    def are_current(self, more_inputs: Iterable[Path]) -> bool:
        """After that build. Not if an input has changed since they were saved, or it has changed a copy."""

        def is_as_before(file: Path) -> bool:
            is_old = file.exists() and file.stat().st_ctime_ns < self._start
            return is_old or digest_of(read_entry(file.resolve())) == self._sources.get(file.resolve())

        used = (each for each in self._copies.items() if each[1].with_suffix(".used").exists())
        is_intact = all(output.exists() and filecmp.cmp(output, copy, shallow=False) for output, copy in used)
        return is_intact and all(map(is_as_before, {*self._sources, *more_inputs}))

    def _copy(self, recipe: Recipe, build: Build) -> None:
        assert recipe.output
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="kbisect-"))
        script = self._folder / _name_of(recipe)
        copies = {recipe.output: Path(shutil.copy(recipe.output, script.with_suffix(".out")))}
        if listing := recipe.dependency_file:
            rule = listing.read_bytes() if listing.exists() else build.stored_dependencies(recipe.output)
            if not rule:
                return
            copies[listing] = script.with_suffix(".d")
            copies[listing].write_bytes(rule)
        steps: list[list[str | Path]] = [["touch", script.with_suffix(".used")]]
        steps += (["cp", "--remove-destination", copy, to] for to, copy in copies.items())
        draft = script.with_suffix(".new")
        draft.write_bytes(os.fsencode(" && ".join(shlex.join(map(str, each)) for each in steps)))
        draft.replace(script)
        self._copies[recipe.output] = copies[recipe.output]


def _replaceable(build: Build) -> list[Recipe]:
    """Those whose output is still as the compiler wrote it, and is all that it wrote."""
    if not build.plan.is_whole:
        return []
    others = (each for each in with_link_scripts(build.plan.commands) if not _leaves_files_as_they_are(each))
    named = set().union(*(each.paths for each in others))
    writers = Counter(each.output for each in build.recipes)
    return [
        each
        for each in build.recipes
        if each.output
        and writers[each.output] == 1
        and each.output.resolve() not in named
        and not each.has(_WRITES_MORE)
    ]


def _leaves_files_as_they_are(command: Command) -> bool:
    program = Path(command.words[0]).name
    return (
        is_compiler(program) or program in _HARMLESS or command.words[1:3] == ("-E", "cmake_symlink_library")
    )


def _stamp(recipe: Recipe) -> tuple[int, int] | None:
    if not recipe.output or recipe.output.is_symlink() or not recipe.output.is_file():
        return None
    status = recipe.output.stat()
    return status.st_size, status.st_ctime_ns


def _name_of(recipe: Recipe) -> str:
    """By which saved.c finds its script."""
    value = 0xCBF29CE484222325
    for word in (os.path.realpath(recipe.directory), *recipe.arguments):
        for byte in os.fsencode(word) + b"\0":
            value = (value ^ byte) * 0x100000001B3 % 2**64
    return f"{value:016x}"
