"""The tests that `make test` or `ninja test` would start."""

import os
from collections.abc import Iterator
from pathlib import Path

from kbisect.model import Test
from kbisect.support.folders import is_build_folder
from kbisect.support.launcher import behind_launcher, is_program
from kbisect.workspace.builds.build import MAKEFILES
from kbisect.workspace.builds.detection import custom_build


def tests_of_targets(start: Path) -> list[Test]:
    """Of the makefile here, or of a build.ninja here or in a folder below."""
    tools = [("make", start)] * any((start / name).exists() for name in MAKEFILES)
    manifests = (*start.glob("build.ninja"), *sorted(start.glob("*/build.ninja")))
    tools += [("ninja", each.parent) for each in manifests if not is_build_folder(each.parent)]
    for tool, folder in tools:
        for target in ("test", "check", "tests"):
            if tests := list(_started_by(f"{tool} {target}", folder)):
                return tests
    return []


def _started_by(command: str, folder: Path) -> Iterator[Test]:
    """The programs that the target's recipe starts, or that a shell loop in it names."""
    build = custom_build(command, folder)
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
