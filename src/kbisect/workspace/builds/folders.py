"""The build folders of CMake and Meson: which there are, and which one a command builds."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from kbisect.support import cache
from kbisect.support.errors import CannotJudge
from kbisect.support.folders import BUILD_MARKS, is_build_folder, own_builds, project_root, up_to_the_root
from kbisect.support.shell import commands_in
from kbisect.workspace.builds.build import MAKEFILES
from kbisect.workspace.builds.presets import Preset, Presets


class Configured(NamedTuple):
    folder: Path
    configuration: str = ""  # for a generator that has several
    preset: Preset | None = None


def folder_around(path: Path) -> Path | None:
    """The build folder that holds it, within its repository."""
    return next(filter(is_build_folder, up_to_the_root(path.parent)), None)


def is_among_products(file: Path) -> bool:
    """Is it in a build folder that holds no sources?"""
    return any(is_build_folder(each) and not (each / "CMakeLists.txt").exists() for each in file.parents)


def is_ready(folder: Path) -> bool:
    """Can it be built? A configuration that fails leaves its marks all the same."""
    return any((folder / name).exists() for name in (*MAKEFILES, "build.ninja"))


def folders_near(start: Path) -> list[Configured]:
    """Those below, the one around, those of presets, and last the one that kbisect has configured."""
    below = (
        mark.parents[name.count("/")]
        for depth in ("", "*/", "*/*/")
        for name in BUILD_MARKS
        for mark in sorted(start.glob(depth + name))
    )
    around = folder_around(start) if (start / "CTestTestfile.cmake").exists() else None
    of_presets = (each.folder for each in Presets(start).all_configurations())
    users = [each for each in (*below, around, *of_presets) if each and is_build_folder(each)]
    distinct = {each.resolve(): each for each in reversed(users)}.values()
    found = sorted(distinct, key=users.index) or filter(is_ready, [own_folder_for(start)])
    return list(map(Configured, found))


def own_folder_for(sources: Path) -> Path:
    """Where kbisect configures a project that has no build folder."""
    return own_builds(project_root(sources)) / f"configured-{cache.digest(str(sources))[:8]}"


def folder_built_by(command: str, directory: Path) -> Configured | None:
    found = (each for each in _folders_named_in(command, directory) if is_build_folder(each.folder))
    return next((each._replace(folder=each.folder.resolve()) for each in found), None)


def _folders_named_in(command: str, directory: Path) -> Iterator[Configured]:
    """cmake(1), "Build a Project" and "Run a Workflow Preset"; `meson compile`; and ninja."""
    for place, words, _, _ in commands_in(command, directory):
        words = tuple(part for word in words for part in word.split("=", word.startswith("--")))
        options, tool = dict(pairwise(words)), Path(words[0]).name
        if tool == "cmake" and "--build" in options and "--preset" not in options:
            yield Configured(place / options["--build"], options.get("--config", ""))
        elif tool == "cmake" and {"--build", "--workflow"} & options.keys():
            name = options.get("--preset") or options.get("--workflow", "")
            with suppress(CannotJudge):  # the build itself will say what is wrong
                preset = Presets(place).named(name, "workflow" if "--workflow" in options else "build")
                yield Configured(preset.folder, options.get("--config", preset.configuration))
        elif (tool == "meson" and words[1:2] == ("compile",)) or (tool == "ninja" and "-f" not in options):
            joined = next((word[2:] for word in words if word.startswith("-C")), "")
            yield Configured(place / options.get("-C", joined))


def may_regenerate(command: str | None, directory: Path) -> bool:
    """Not behind the back of a script, which may configure with other tools or in a container."""
    return not command or bool(folder_built_by(command, directory))
