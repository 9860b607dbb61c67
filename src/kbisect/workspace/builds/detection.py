"""Finds the build of a program: Make, Ninja, CMake, Meson, kbisect's own, or the user's command."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from kbisect.code.binary import is_script
from kbisect.support.defaults import DEFAULT_BUILD_TIMEOUT
from kbisect.support.folders import cmake_settings, is_build_folder, up_to_the_root
from kbisect.support.shell import commands_in
from kbisect.workspace.builds.build import MAKEFILES, Build, build_environment
from kbisect.workspace.builds.folders import folder_around, folder_built_by
from kbisect.workspace.builds.meson import is_meson_folder, products_needed_by
from kbisect.workspace.builds.ninja import Ninja, ninja_call
from kbisect.workspace.builds.own_build import own_build_of
from kbisect.workspace.builds.recipes import recipes_of
from kbisect.workspace.builds.rehearsal import Make, has_own_rule

_JOBS = f"-j{len(os.sched_getaffinity(0))}"
_LEADING_CD = re.compile(r"cd ('[^']+'|[\w./+-]+) && (?!.*\bcd )(.+)")


def custom_build(
    command: str, directory: Path, seconds: float = DEFAULT_BUILD_TIMEOUT, programs: Sequence[Path] = ()
) -> Build:
    """However it is started, a build of CMake or Meson runs the commands that stand in its folder."""
    if (move := _LEADING_CD.fullmatch(command)) and (inner := directory / shlex.split(move[1])[0]).is_dir():
        return custom_build(move[2], Path(os.path.normpath(inner)), seconds, programs)
    words, line = shlex.split(command), ("sh", "-c", command)
    is_plain = not set(command) & set(";&|<>$`\n")
    if (words[:1] == ["make"] and is_plain) or (
        words[:1] == ["ninja"] and is_plain and not is_build_folder(ninja_call(words, directory)[0].folder)
    ):
        own = Build(directory, line, tuple(words), seconds)
    else:
        own = Build(directory, line, line if recipes_of(commands_in(command, directory)) else (), seconds)
    named = folder_built_by(command, directory)
    folder = named.folder if named else next(filter(None, map(folder_around, programs)), None)
    if not folder or own.recipes or not (found := folder_build(folder, programs, seconds, with_all=True)):
        return own
    found = replace(found, command=("sh", "-c", f"cd {shlex.quote(str(directory))} && {command}"))
    # A script may build in a container, whose compilers and folders are not ours.
    is_ours = named or (
        Path(cmake_settings(folder).get("CMAKE_CACHEFILE_DIR", folder)).resolve() == folder.resolve()
        and all(
            file.parent.is_dir()
            for recipe in found.recipes
            if is_meson_folder(folder)
            for file in recipe.sources
        )
        and all(map(shutil.which, {recipe.words[0] for recipe in found.recipes}))
    )
    return found if is_ours else own


def detect_build(program: Path, start: Path, seconds: float = DEFAULT_BUILD_TIMEOUT) -> Build | None:
    if own := own_build_of(program, seconds):
        return own
    folders = list(dict.fromkeys([*up_to_the_root(program.parent), start]))
    if folder := next(filter(is_build_folder, folders), None):
        return folder_build(folder, [program], seconds)
    makefile_folders = [each for each in folders if any((each / name).exists() for name in MAKEFILES)]
    # Make would take some names for an option or a variable, and expand them.
    named = (
        _make(folder, [target], seconds)
        for folder in makefile_folders
        for target in (os.path.relpath(program, folder), str(program))
        if not target.startswith("-")
        and "=" not in target
        and has_own_rule(Make(("make",), folder, build_environment()), target, seconds)
    )
    # Where no rule has the program's name, it is a script, or a by-product of the default target.
    defaults = (
        build
        for build in (_make(folder, [], seconds) for folder in makefile_folders)
        if program.exists() or any(recipe.output == program for recipe in build.recipes)
    )
    return next(
        (
            build
            for build in chain(named, _by_ninja(program, folders, seconds), defaults)
            if build.may_compile
        ),
        None,
    )


def _make(folder: Path, targets: Sequence[str], seconds: float) -> Build:
    return Build(folder, ("make", _JOBS, *targets), ("make", *targets), seconds)


def _by_ninja(program: Path, folders: Sequence[Path], seconds: float) -> Iterator[Build]:
    """Where no rule has the program's name, it may be a script that starts what the default target makes."""
    manifests = [each / "build.ninja" for each in folders] + sorted(folders[-1].glob("*/build.ninja"))
    ninjas = [Ninja(each.parent) for each in manifests if each.is_file() and not is_build_folder(each.parent)]
    for ninja in ninjas:
        if targets := ninja.targets_for([program]):
            yield _ninja(ninja, targets, seconds)
    yield from (_ninja(each, [], seconds) for each in ninjas if program.is_file() and is_script(program))


def _ninja(ninja: Ninja, targets: Sequence[str], seconds: float) -> Build:
    command = (*ninja.words, *(f"./{each}" if each.startswith("-") else each for each in targets))
    return Build(ninja.folder, command, command, seconds)


def folder_build(
    folder: Path, programs: Sequence[Path], seconds: float = DEFAULT_BUILD_TIMEOUT, with_all: bool = False
) -> Build | None:
    """Of those programs that it has a target for, or else of everything."""
    folder, everything = folder.resolve(), ["all"] * with_all
    if (folder / "build.ninja").exists():
        parts = (part for each in programs for part in Path(os.path.relpath(each, folder)).parts)
        # Ninja Multi-Config has a file for each configuration, whose name is in its programs' paths.
        manifests = (each for part in parts if (folder / (each := f"build-{part}.ninja")).exists())
        ninja = Ninja(folder, next(manifests, "build.ninja"))
        targets = ninja.targets_for(programs)
        if is_meson_folder(folder):
            needed = ninja.targets_for(products_needed_by(programs if targets else [], folder))
            targets = [*(targets or ["all"]), *needed]
        return _ninja(ninja, list(dict.fromkeys([*everything, *targets])), seconds)
    if not (folder / "Makefile").exists():
        return None
    names = re.findall(rb"^\.PHONY : (.+)$", (folder / "Makefile").read_bytes(), re.M)
    return _make(
        folder, [*everything, *(each.name for each in programs if os.fsencode(each.name) in names)], seconds
    )


def regenerate(folder: Path, seconds: float = DEFAULT_BUILD_TIMEOUT) -> None:
    """Has CMake or Meson bring a build folder's rules and tests up to date, and compiles nothing."""
    is_ninja = (folder / "build.ninja").exists()
    if is_ninja or (folder / "Makefile").exists():
        command = ("ninja", "build.ninja") if is_ninja else ("make", "cmake_check_build_system")
        Build(folder, command, seconds=seconds).run()
