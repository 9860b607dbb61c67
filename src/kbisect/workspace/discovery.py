"""Finds tests: one by its name, or all that ctest or `make test` would run."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kbisect.model import Registration, Test
from kbisect.support.errors import CannotJudge, DoesNotCompile
from kbisect.support.launcher import behind_launcher, is_program
from kbisect.workspace.builds.build import MAKEFILES, cmake_build, custom_build, detect_build, regenerate
from kbisect.workspace.builds.cmake import Configured, folder_around, folder_built_by, may_regenerate
from kbisect.workspace.ctest.listing import listed_in
from kbisect.workspace.ctest.naming import tests_named
from kbisect.workspace.ctest.properties import Suite

_MAX_DEPTH = 4


class _NotFound(CannotJudge):
    pass


def find_tests(name: str, arguments: tuple[str, ...], start: Path, build: str | None = None) -> list[Test]:
    """Several, if it is a program that ctest runs in several ways. `build` is the user's command."""
    path = Path(os.path.normpath(start / name))
    folders = _cmake_folders(start, build)
    if is_program(path):
        is_plain_name = "/" not in name and not arguments
        folders = [each for each in folders if is_plain_name and each.folder.resolve() == folder_around(path)]

    def among(suite: Suite) -> list[Test]:
        tests = (each for each in tests_named(name, suite) if each.program == path or not is_program(path))
        return [replace(each, arguments=each.arguments + arguments) for each in tests]

    discovering = []
    for configured in folders:
        if name in _unbuilt_targets(suite := _suite(configured, start, build)):
            _build(configured, [name])
            suite = _suite(configured, start, build)
        if tests := among(suite):
            return tests
        discovering += [configured] * any(each.is_discovered for each in suite.entries)
    try:
        return [_with_criteria(find_test(name, arguments, start, build), start, build)]
    except _NotFound:
        for configured in discovering:  # a framework's cases have no names until their program is built
            _build(configured, [])
            if tests := among(_suite(configured, start, build)):
                return tests
        if build:
            return [Test(path, arguments, start)]
        raise


def find_test(name: str, arguments: tuple[str, ...], start: Path, command: str | None = None) -> Test:
    """By its program, which need not exist yet if the build can make it."""
    if (launched := behind_launcher(Test(Path(name), arguments, start))).launcher:
        return launched
    path = Path(os.path.normpath(start / name))
    if is_program(path):
        return Test(path, arguments, start)
    if path.is_file():
        build = detect_build(path, start)
        if build and any(each.links and each.output == path for each in build.recipes):
            return Test(path, arguments, start)  # a link that was cut off; the build makes it again
        raise CannotJudge(
            f"{name} is not a program. Name the test's executable"
            + (f", such as {path.stem}." if path.suffix else ", or make it one: chmod +x")
        )
    folders = [each.folder for each in _cmake_folders(start, command)]
    if "/" not in name and (found := [each for each in _files_below(start, name) if is_program(each)]):
        if command and folder_built_by(command, start):
            found = [each for each in found if each.resolve().is_relative_to(folders[0])] or found
        if len(found) > 1:
            raise CannotJudge(
                f"several programs are named {name}: "
                f"{', '.join(os.path.relpath(each, start) for each in found)}. Give the path of one."
            )
        return Test(found[0], arguments, start)
    for option in (path, *(folder / name for folder in folders)):
        if build := detect_build(option, start):
            outputs = [
                recipe.output
                for recipe in build.recipes
                if recipe.output and recipe.output.name == option.name
            ]
            if outputs:
                return Test(outputs[-1], arguments, start)
            if build.command[-1] == option.name:
                return Test(option, arguments, start)
    raise _NotFound(
        f"no test named {name} was found, and no rule to build it. Give its path, or --build COMMAND."
    )


def projects_tests(start: Path, build: str | None = None) -> list[Test]:
    for configured in _cmake_folders(start, build):
        _build(configured, [])
        tests, unbuilt = listed_tests(start, build, configured.folder)
        if unbuilt:  # they are no part of `all`
            tests, _ = listed_tests(start, build, configured.folder, unbuilt)
        if tests:
            return list(map(_unless_unbuildable, tests))
    return _tests_of_make(start)


def listed_tests(
    start: Path, build: str | None, folder: Path | None, building: Sequence[str] = ()
) -> tuple[list[Test], list[str]]:
    """Those of a CMake build folder, or else of make, and the targets whose cases are not known yet.

    Only the targets in `building` are built.
    """
    if not folder:
        return _tests_of_make(start), []
    named = folder_built_by(build, start) if build else None
    configured = named or Configured(folder)
    if building:
        _build(configured, building)
    suite = _suite(configured, start, build)
    return suite.tests(), _unbuilt_targets(suite)


def _unless_unbuildable(test: Test) -> Test:
    """After a whole build. One such test is not to cost the others their answers."""
    if test.program.exists() or not test.ctest.folder:
        return test
    build = cmake_build(test.ctest.folder, [test.program])
    if build and Path(build.command[-1]).name == test.program.name:
        return test
    return replace(test, ctest=replace(test.ctest, problem=f"there is no program {test.program}"))


def _with_criteria(test: Test, start: Path, build: str | None) -> Test:
    """A path runs as it would in the shell. But ctest says how to read the result of that very command."""
    if not (folder := folder_around(test.program)):
        return test
    criteria = {
        each.ctest.criteria
        for each in _suite(Configured(folder), start, build).tests()
        if (each.program.resolve(), each.arguments) == (test.program.resolve(), test.arguments)
    }
    return replace(test, ctest=Registration(criteria=criteria.pop())) if len(criteria) == 1 else test


def _suite(configured: Configured, start: Path, build: str | None) -> Suite:
    if not (configured.folder / "CTestTestfile.cmake").exists():
        return Suite(configured.folder, [])
    if may_regenerate(build, start):
        with suppress(DoesNotCompile):  # the build will say so
            regenerate(configured.folder)
    return Suite(configured.folder.resolve(), listed_in(configured))


def _unbuilt_targets(suite: Suite) -> list[str]:
    return list(dict.fromkeys(filter(None, (each.unbuilt_target for each in suite.entries))))


def _build(configured: Configured, targets: Sequence[str]) -> None:
    words = ["cmake", "--build", str(configured.folder), *["--target"] * bool(targets), *targets]
    words += ["--config", configured.configuration] * bool(configured.configuration)
    custom_build(shlex.join(words), configured.folder).run()


def _tests_of_make(start: Path) -> list[Test]:
    if any((start / name).exists() for name in MAKEFILES):
        for target in ("test", "check", "tests"):
            if tests := list(_make_tests(start, target)):
                return tests
    return []


def _files_below(start: Path, name: str) -> Iterator[Path]:
    for folder, folders, files in os.walk(start):
        is_deep = len(Path(folder).relative_to(start).parts) >= _MAX_DEPTH
        folders[:] = [] if is_deep else sorted(each for each in folders if not each.startswith("."))
        if name in files:
            yield Path(folder) / name


def _cmake_folders(start: Path, build: str | None) -> list[Configured]:
    """The one that the user's command builds, or else those around and below."""
    if build and (named := folder_built_by(build, start)):
        return [named]
    around = folder_around(start) if (start / "CTestTestfile.cmake").exists() else None
    below = (
        cache.parent
        for pattern in ("CMakeCache.txt", "*/CMakeCache.txt", "*/*/CMakeCache.txt")
        for cache in sorted(start.glob(pattern))
    )
    return [Configured(each) for each in (*below, around) if each]


def _make_tests(folder: Path, target: str) -> Iterator[Test]:
    """The programs that the target's recipe starts, or that a shell loop in it names."""
    build = custom_build(f"make {target}", folder)
    outputs = {
        recipe.output
        for recipe in build.recipes
        if recipe.links and recipe.output and ".so" not in recipe.output.suffixes
    }
    seen: set[tuple[Path, tuple[str, ...]]] = set()
    # What a loop runs comes with its arguments, so it goes before the loop's own list.
    for directory, words, *_ in sorted(build.plan.commands, key=lambda each: each.words[0] == "for"):
        paths = [Path(os.path.normpath(directory / word)) for word in words]
        if (launched := behind_launcher(Test(Path(words[0]), tuple(words[1:]), directory))).launcher:
            tests = [launched]
        elif "/" in words[0] and (
            paths[0] in outputs
            or (is_program(paths[0]) and paths[0].is_relative_to(folder) and "-o" not in words)
        ):
            tests = [Test(paths[0], tuple(words[1:]), directory)]
        else:
            named = set(paths) & (outputs - {program for program, _ in seen}) if words[0] == "for" else ()
            tests = [Test(path, (), directory) for path in paths if path in named]
        for test in tests:
            if (test.program, test.arguments) not in seen:
                seen.add((test.program, test.arguments))
                yield test
