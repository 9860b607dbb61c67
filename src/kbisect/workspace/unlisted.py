"""Tests that no build lists or makes: a lone .cu file, and programs known only by compile_commands.json."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kbisect.code import source
from kbisect.code.binary import is_script, with_own_libraries
from kbisect.engine.interfaces import Progress
from kbisect.model import Test
from kbisect.support.errors import CannotJudge, DoesNotCompile
from kbisect.support.launcher import is_program
from kbisect.support.settings import Settings
from kbisect.support.tools import first_error
from kbisect.workspace.builds.build import MAKEFILES
from kbisect.workspace.builds.database import databases_near, read_database, recorded_recipes
from kbisect.workspace.builds.detection import custom_build, detect_build, folder_build
from kbisect.workspace.builds.folders import Configured, folders_near
from kbisect.workspace.builds.lone_file import build_lone_file, is_lone_program
from kbisect.workspace.builds.recipes import Recipe, sources_behind
from kbisect.workspace.builds.relinking import build_copy

_TEST_NAME = re.compile(r"(^|[-_.])(unit)?tests?($|[-_.\d])|[a-z]Tests?$|^[Tt]est[A-Z]")


def program_of_source(file: Path, settings: Settings, chosen: Configured | None, progress: Progress) -> Path:
    """That which the project makes of it, or else one that kbisect makes."""
    for recipes in _recipes_around(file, settings, chosen):
        links = (
            each.output
            for each in recipes
            if each.links and each.output and ".so" not in each.output.suffixes
        )
        if made := [each for each in links if file in sources_behind(each.name, recipes)]:
            return min(made, key=lambda each: each.name != file.stem)
    if settings.build and file.name in settings.build:
        return file.with_suffix("")
    with progress.step(f"Compiling {file.name}"):
        return build_lone_file(file, settings.root, settings.build_timeout).program


def _recipes_around(file: Path, settings: Settings, chosen: Configured | None) -> Iterator[list[Recipe]]:
    start, program = settings.home, file.with_suffix("")
    if settings.build:
        yield custom_build(settings.build, settings.directory).recipes
    for configured in [chosen] if chosen else folders_near(start):
        if build := folder_build(configured.folder, []):
            yield build.recipes
    if build := detect_build(program, start):
        yield build.recipes
    if any((start / name).exists() for name in MAKEFILES):
        yield custom_build("make", start).recipes


def only_lone_file(start: Path) -> Path | None:
    """The folder's one program, if it has no build at all."""
    if any((start / name).exists() for name in (*MAKEFILES, "build.ninja", "CMakeLists.txt", "meson.build")):
        return None
    files = list(filter(is_lone_program, start.glob("*.cu")))
    return files[0] if len(files) == 1 else None


def linked_in_a_database(start: Path) -> list[Path]:
    """The programs whose links stand in one, built or not."""
    found: list[Path] = []
    for file in databases_near(start):
        with suppress(CannotJudge):
            found += (each.output for each in read_database(file) if each.links and each.output)
    return found


def named_like_tests(start: Path) -> list[Test]:
    """Compiled programs that hold kernels, and those that a build.ninja or a database is yet to link."""
    files = source.files_under([start, *(each.folder for each in folders_near(start))], ("",))
    built = (
        each for each in files if _is_named_like_a_test(each) and is_program(each) and not each.is_symlink()
    )
    planned = custom_build("ninja", start).recipes if (start / "build.ninja").exists() else []
    linked = (*(each.output for each in planned if each.links and each.output), *linked_in_a_database(start))
    unbuilt = (each for each in linked if _is_named_like_a_test(each) and not each.exists())
    programs = (*(each for each in dict.fromkeys(built) if _has_kernels(each, start)), *unbuilt)
    return [Test(each, (), start) for each in dict.fromkeys(programs)]


def _is_named_like_a_test(file: Path) -> bool:
    return bool(_TEST_NAME.search(file.name)) and ".so" not in file.suffixes


def _has_kernels(program: Path, start: Path) -> bool:
    with suppress(CannotJudge):
        return any(each.modules for each in with_own_libraries(program, start))
    return False


def as_rebuildable(tests: Sequence[Test], settings: Settings, start: Path, progress: Progress) -> list[Test]:
    """Where only compile_commands.json says how a program is made, a copy of it takes its place."""
    programs = dict.fromkeys(each.program for each in tests if not each.interpreter and not each.ctest.folder)
    copies = {each: _copy_of(each, settings, start, progress) for each in programs if not settings.build}
    return [replace(each, program=copies.get(each.program) or each.program) for each in tests]


def _copy_of(program: Path, settings: Settings, start: Path, progress: Progress) -> Path | None:
    if not databases_near(start, program) or (program.exists() and is_script(program)):
        return None
    if detect_build(program, settings.directory):
        return None
    try:
        if recipes := recorded_recipes(program, start):
            with progress.step(f"Building a copy of {program.name} from compile_commands.json"):
                return build_copy(program, recipes, settings.root, settings.build_timeout).program
    except CannotJudge as error:
        if not program.exists():
            raise
        why = first_error(str(error)) if isinstance(error, DoesNotCompile) else error
        progress.say(
            f"Note: no copy of {os.path.relpath(program)} can be built from compile_commands.json: {why}"
        )
    return None
