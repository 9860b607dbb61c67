"""Finds tests: one by its name, or all that ctest, Meson, make or Ninja would run."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kbisect.model import Registration, Test
from kbisect.support.errors import CannotJudge, DoesNotCompile
from kbisect.support.folders import is_build_folder
from kbisect.support.launcher import behind_launcher, is_program
from kbisect.workspace.builds.build import Build
from kbisect.workspace.builds.detection import custom_build, detect_build, folder_build, regenerate
from kbisect.workspace.builds.folders import (
    Configured,
    folder_around,
    folder_built_by,
    folders_near,
    is_among_products,
    may_regenerate,
)
from kbisect.workspace.builds.meson import is_meson_folder
from kbisect.workspace.ctest.listing import listed_in, names_in
from kbisect.workspace.ctest.naming import tests_named
from kbisect.workspace.ctest.of_meson import listed_by_meson
from kbisect.workspace.ctest.properties import Suite
from kbisect.workspace.target_tests import tests_of_targets

_MAX_DEPTH = 4


class NoSuchTest(CannotJudge):
    """Its argument is the name."""

    def __str__(self) -> str:
        return (
            f"no test named {self.args[0]} was found, and no rule to build it. "
            "Give its path, or --build COMMAND."
        )


def find_tests(
    name: str,
    arguments: tuple[str, ...],
    start: Path,
    build: str | None = None,
    chosen: Configured | None = None,
) -> list[Test]:
    """Several, if it is a program that ctest runs in several ways. `build` is the user's command."""
    path = Path(os.path.normpath(start / name))
    folders = _build_folders(start, build, chosen)
    if chosen and "/" not in name and not path.is_relative_to(chosen.folder):
        path = chosen.folder / name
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
        return [_with_criteria(find_test(name, arguments, start, build, chosen), start, build)]
    except NoSuchTest:
        for configured in discovering:  # a framework's cases have no names until their program is built
            _build(configured, [])
            if tests := among(_suite(configured, start, build)):
                return tests
        raise


def find_test(
    name: str,
    arguments: tuple[str, ...],
    start: Path,
    command: str | None = None,
    chosen: Configured | None = None,
) -> Test:
    """By its program, which need not exist yet if the build can make it."""
    if (launched := behind_launcher(Test(Path(name), arguments, start))).launcher:
        return launched
    path = Path(os.path.normpath(start / name))
    if chosen and "/" not in name and is_program(inside := chosen.folder / name):
        return Test(inside, arguments, start)
    if is_program(path):
        return Test(path, arguments, start)
    if path.is_file():
        build = detect_build(path, start)
        if build and any(each.links and each.output == path for each in build.recipes):
            return Test(path, arguments, start)  # a link that was cut off; the build makes it again
        lacks = ", and has no main" * (path.suffix == ".cu")
        raise CannotJudge(
            f"{name} is not a program{lacks}. Name the test's executable"
            + (f", such as {path.stem}." if path.suffix else ", or make it one: chmod +x")
        )
    named = chosen or (folder_built_by(command, start) if command else None)
    if program := _built(name, start, named) or _buildable(name, start, named, command):
        return Test(program, arguments, start)
    raise NoSuchTest(name)


def _built(name: str, start: Path, named: Configured | None) -> Path | None:
    """With a `named` folder, a program in another build folder is the wrong one, even if it is alone."""
    folders = [named.folder] if named else [each.folder for each in folders_near(start)]
    below = (file for place in (start, *folders) for file in _files_below(place, name) if "/" not in name)
    found = list({each.resolve(): each for each in below if is_program(each)}.values())
    if named:
        inside = [each for each in found if each.resolve().is_relative_to(named.folder)]
        found = inside or [each for each in found if not is_among_products(each)]
    if len(found) > 1:
        raise CannotJudge(
            f"several programs are named {name}: "
            f"{', '.join(os.path.relpath(each, start) for each in found)}. Give the path of one."
        )
    return found[0] if found else None


def _buildable(name: str, start: Path, named: Configured | None, command: str | None) -> Path | None:
    path = Path(os.path.normpath(start / name))
    options = (
        [named.folder / name, path]
        if named
        else [path, *(each.folder / name for each in folders_near(start))]
    )
    for option in options:
        if build := detect_build(option, named.folder if named else start):
            if made := _output_named(option.name, build):
                return made
            if build.command[-1] == option.name:
                return option
    return _output_named(name, custom_build(command, start)) if command else None


def _output_named(name: str, build: Build) -> Path | None:
    outputs = (each.output for each in reversed(build.recipes))
    return next((each for each in outputs if each and each.name == name), None)


def projects_tests(start: Path, build: str | None = None, chosen: Configured | None = None) -> list[Test]:
    for configured in _build_folders(start, build, chosen):
        if not is_build_folder(configured.folder):
            continue
        _build(configured, configured.preset.targets if configured.preset else [])
        tests, unbuilt = listed_tests(start, build, configured)
        if unbuilt:  # they are no part of `all`
            tests, _ = listed_tests(start, build, configured, unbuilt)
        if tests:
            return list(map(_unless_unbuildable, tests))
    return tests_of_targets(chosen.folder if chosen and not is_build_folder(chosen.folder) else start)


def listed_tests(
    start: Path, build: str | None, configured: Configured | None, building: Sequence[str] = ()
) -> tuple[list[Test], list[str]]:
    """Those of a build folder, or else of make or Ninja, and the targets whose cases are not known yet.

    Only the targets in `building` are built.
    """
    if not configured:
        return tests_of_targets(start), []
    if build and not configured.preset:
        configured = folder_built_by(build, start) or configured
    if building:
        _build(configured, building)
    suite = _suite(configured, start, build)
    tests = suite.tests()
    if configured.preset and configured.preset.test_filter:
        wanted = names_in(configured, configured.preset.test_filter)
        tests = [each for each in tests if each.ctest.name in wanted]
    return tests, _unbuilt_targets(suite)


def _unless_unbuildable(test: Test) -> Test:
    """After a whole build. One such test is not to cost the others their answers."""
    if test.program.exists() or not test.ctest.folder:
        return test
    build = folder_build(test.ctest.folder, [test.program])
    if build and test.program.name in (Path(each).name for each in build.command):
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
    is_meson = is_meson_folder(configured.folder)
    if not is_meson and not (configured.folder / "CTestTestfile.cmake").exists():
        return Suite(configured.folder, [])
    if may_regenerate(build, start):
        with suppress(DoesNotCompile):  # the build will say so
            regenerate(configured.folder)
    folder = configured.folder.resolve()
    if is_meson:
        return Suite(folder, listed_by_meson(folder))
    return Suite(
        folder, listed_in(configured), configured.preset.test_environment if configured.preset else {}
    )


def _unbuilt_targets(suite: Suite) -> list[str]:
    return list(dict.fromkeys(filter(None, (each.unbuilt_target for each in suite.entries))))


def _build(configured: Configured, targets: Sequence[str]) -> None:
    if is_meson_folder(configured.folder):
        regenerate(configured.folder)  # its tests say what they need
        if build := folder_build(configured.folder, []):
            build.run()
        return
    words = ["cmake", "--build", str(configured.folder), *["--target"] * bool(targets), *targets]
    words += ["--config", configured.configuration] * bool(configured.configuration)
    custom_build(shlex.join(words), configured.folder).run()


def _files_below(start: Path, name: str) -> Iterator[Path]:
    for folder, folders, files in os.walk(start):
        is_deep = len(Path(folder).relative_to(start).parts) >= _MAX_DEPTH
        folders[:] = [] if is_deep else sorted(each for each in folders if not each.startswith("."))
        if name in files:
            yield Path(folder) / name


def _build_folders(start: Path, build: str | None, chosen: Configured | None) -> list[Configured]:
    """The one that the user has chosen, or that their command builds, or else those nearby."""
    if named := chosen or (folder_built_by(build, start) if build else None):
        return [named]
    return folders_near(start)
