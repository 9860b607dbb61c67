"""Finds tests: one by its name, or all that ctest or `make test` would run."""

import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kbisect.model import Test
from kbisect.support import tools
from kbisect.support.errors import CannotJudge
from kbisect.support.launcher import behind_launcher, is_program
from kbisect.support.shell import variables_of
from kbisect.workspace.builds.build import MAKEFILES, custom_build, detect_build

_MAX_DEPTH = 4


def find_test(name: str, arguments: tuple[str, ...], start: Path, has_custom_build: bool = False) -> Test:
    """The program need not exist yet, if the build can make it."""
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
    if registered := [
        test
        for folder in _cmake_folders(start)
        for title, test in _ctests(folder)
        if name in (title, test.name)
    ]:
        return replace(registered[0], arguments=registered[0].arguments + arguments)
    if "/" not in name and (found := [each for each in _files_below(start, name) if is_program(each)]):
        if len(found) > 1:
            raise CannotJudge(
                f"several programs are named {name}: "
                f"{', '.join(os.path.relpath(each, start) for each in found)}. Give the path of one."
            )
        return Test(found[0], arguments, start)
    for option in (path, *(folder / name for folder in _cmake_folders(start))):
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
    if has_custom_build:
        return Test(path, arguments, start)
    raise CannotJudge(
        f"no test named {name} was found, and no rule to build it. Give its path, or --build COMMAND."
    )


def projects_tests(start: Path) -> list[Test]:
    for folder in _cmake_folders(start):
        custom_build(
            f"cmake --build {shlex.quote(str(folder))}", start
        ).run()  # ctest lists only what is built
        if tests := [test for _, test in _ctests(folder)]:
            return tests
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


def _cmake_folders(start: Path) -> list[Path]:
    return [
        cache.parent
        for pattern in ("CMakeCache.txt", "*/CMakeCache.txt", "*/*/CMakeCache.txt")
        for cache in sorted(start.glob(pattern))
    ]


def _ctests(folder: Path) -> Iterator[tuple[str, Test]]:
    listing = _ctest_listing(folder) if shutil.which("ctest") else ""
    # A CTestTestfile.cmake can print messages of its own before the listing.
    start = re.search(r"^\{$", listing, re.M)
    for entry in json.JSONDecoder().raw_decode(listing, start.start())[0].get("tests", []) if start else ():
        properties = {each["name"]: each["value"] for each in entry.get("properties", [])}
        if entry.get("command") and not properties.get("DISABLED") and not properties.get("WILL_FAIL"):
            program, *arguments = entry["command"]
            environment = variables_of(properties.get("ENVIRONMENT", []))
            directory = Path(properties.get("WORKING_DIRECTORY", folder))
            yield (
                entry["name"],
                behind_launcher(Test(Path(program), tuple(arguments), directory, environment)),
            )


def _ctest_listing(folder: Path) -> str:
    """From a folder of our own, since even a listing overwrites the log of the last real run."""
    with tempfile.TemporaryDirectory(prefix="kbisect-") as scratch:
        Path(scratch, "CTestTestfile.cmake").write_text('subdirs("$ENV{KBISECT_TESTS}")\n')
        Path(scratch, "CTestCustom.cmake").write_text(
            'include("$ENV{KBISECT_TESTS}/CTestCustom.cmake" OPTIONAL)\n'
        )
        environment = {**os.environ, "KBISECT_TESTS": str(folder.absolute())}
        return tools.attempt(["ctest", "--show-only=json-v1"], Path(scratch), env=environment).stdout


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
