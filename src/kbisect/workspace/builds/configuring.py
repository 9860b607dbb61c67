"""Chooses the build folder that the user asks for, and has CMake or Meson make one that is missing."""

import configparser
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from kbisect.support.environment import with_variables
from kbisect.support.errors import CannotJudge
from kbisect.support.folders import (
    cmake_settings,
    is_build_folder,
    sources_of_build,
    state_folder,
    up_to_the_root,
)
from kbisect.support.settings import Settings
from kbisect.workspace.builds.build import Build
from kbisect.workspace.builds.folders import Configured, folders_near, is_ready, own_folder_for
from kbisect.workspace.builds.presets import Presets

Step = Callable[[str], AbstractContextManager[object]]  # tells the user what goes on


def implied_preset(start: Path) -> str | None:
    """That of the project's only build folder."""
    folders = [each.folder.resolve() for each in folders_near(start)]
    fitting = [
        each.name for each in Presets(start).all_configurations() if [each.folder.resolve()] == folders
    ]
    return fitting[0] if len(fitting) == 1 else None


@contextmanager
def preset_environment(settings: Settings) -> Iterator[None]:
    """For kbisect's own compiling as for the build, and so for the tests."""
    with with_variables(Presets(settings.home).named(settings.preset).environment if settings.preset else {}):
        yield


def configured_as(folder: Path, settings: Settings) -> Configured:
    """With the preset, if there is one."""
    preset = Presets(settings.home).named(settings.preset) if settings.preset else None
    return Configured(folder, preset.configuration if preset else "", preset)


def chosen_folder(settings: Settings, build_dir: Path | None, step: Step) -> Configured | None:
    """By --preset and --build-dir. As in CMake, the folder overrules the preset's own."""
    folder = build_dir.resolve() if build_dir else None
    if settings.preset:
        preset = Presets(settings.home).named(settings.preset)
        chosen = Configured(folder or preset.folder.resolve(), preset.configuration, preset)
        if not is_ready(chosen.folder):
            command = ("cmake", f"--preset={preset.name}", *([f"-B{folder}"] if folder else ()))
            _configure(Build(preset.sources, command, seconds=settings.build_timeout), step)
        return chosen
    if not folder or is_ready(folder) or (folder / "compile_commands.json").exists():
        return Configured(folder) if folder else None
    sources = _top_sources(settings.home)
    if settings.build:  # that will make it
        return Configured(folder)
    if not sources or (folder.is_dir() and any(folder.iterdir()) and not is_build_folder(folder)):
        raise CannotJudge(
            f"{os.path.relpath(folder)} is no build folder: it has no Makefile, build.ninja or "
            "compile_commands.json."
        )
    _configure(_plain_configuration(sources, folder, settings.build_timeout), step)
    return Configured(folder)


def first_folder(settings: Settings, step: Step) -> Configured | None:
    """Where none is near the working folder. A project with none at all is configured in kbisect's own."""
    start = settings.home
    if settings.build or not (sources := _top_sources(start)):
        return None
    if is_ready(start) or is_ready(sources):
        return None
    if near := [each for each in folders_near(sources) if is_ready(each.folder)]:
        return near[0] if start != sources else None
    names = [each.name for each in Presets(start).all_configurations()]
    if names:
        raise CannotJudge(
            f"the project is not configured yet. Give --preset with one of: {', '.join(names)}."
        )
    state_folder(settings.root)
    shutil.rmtree(folder := own_folder_for(sources), ignore_errors=True)  # of an attempt that was cut off
    _configure(_plain_configuration(sources, folder, settings.build_timeout), step)
    return Configured(folder)


def configure_like(model: Path, folder: Path, toolkit: Path, seconds: float) -> None:
    """With the same options, but for what was found in another toolkit. The environment names this one."""
    sources = sources_of_build(model) or model
    if values := cmake_settings(model):
        ours = (f"-DCMAKE_CUDA_COMPILER={toolkit}/bin/nvcc", f"-DCUDA_TOOLKIT_ROOT_DIR={toolkit}")
        command = ("cmake", f"-B{folder}", "-G", values["CMAKE_GENERATOR"], *_cmake_options(model), *ours)
    else:
        command = (
            "meson",
            "setup",
            *_meson_options(model),
            *["--reconfigure"] * is_ready(folder),
            str(folder),
        )
    Build(sources, (*command, str(sources)), seconds=seconds).run()


def _cmake_options(folder: Path) -> list[str]:
    text = (folder / "CMakeCache.txt").read_text(errors="surrogateescape")
    return [
        f"-D{name}:{kind}={value}"
        for name, kind, value in re.findall(r"^(\w+):(\w+)=(.*)$", text, re.M)
        if kind not in ("INTERNAL", "STATIC")
        and not (re.search("cuda", name, re.I) and value.startswith("/") and "HOST" not in name)
        and not value.endswith("NOTFOUND")
    ]


class _CommandLine(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr


def _meson_options(folder: Path) -> list[str]:
    """Those that were given to `meson setup` and `meson configure`."""
    given = _CommandLine(delimiters=["="], interpolation=None)
    given.read(folder / "meson-private/cmd_line.txt")
    return (
        [f"-D{name}={value}" for name, value in given.items("options")]
        if given.has_section("options")
        else []
    )


def _top_sources(start: Path) -> Path | None:
    """The outermost folder with a CMakeLists.txt or meson.build that declares a project."""
    places = up_to_the_root(start)
    for folder in reversed(places) if (places[-1] / ".git").exists() else [start]:
        files = filter(Path.is_file, (folder / "CMakeLists.txt", folder / "meson.build"))
        if any(re.search(rb"(?im)^\s*project\s*\(", each.read_bytes()) for each in files):
            return folder
    return None


def _plain_configuration(sources: Path, folder: Path, seconds: float) -> Build:
    if (sources / "CMakeLists.txt").exists():
        return Build(sources, ("cmake", "-S", str(sources), "-B", str(folder)), seconds=seconds)
    # Meson's default would give nvcc -G, which changes outcomes.
    command = ("meson", "setup", "-Ddebug=false", "-Doptimization=2", str(folder))
    return Build(sources, command, seconds=seconds)


def _configure(command: Build, step: Step) -> None:
    with step(f"Configuring: {command}"):
        command.run()
