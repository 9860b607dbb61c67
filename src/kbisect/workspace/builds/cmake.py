"""Which CMake build folder a command builds, and in which configuration."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from kbisect.support.shell import commands_in

_Preset = dict[str, Any]


class Configured(NamedTuple):
    folder: Path
    configuration: str = ""  # for a generator that has several


def folder_around(path: Path) -> Path | None:
    """The build folder that holds it, within its repository."""
    for folder in path.parents:
        if (folder / "CMakeCache.txt").exists():
            return folder
        if (folder / ".git").exists():
            break
    return None


def folder_built_by(command: str, directory: Path) -> Configured | None:
    """cmake(1), "Build a Project" and "Run a Workflow Preset"."""
    for place, words, _, _ in commands_in(command, directory):
        words = tuple(part for word in words for part in word.split("=", word.startswith("--")))
        options = dict(pairwise(words))
        if Path(words[0]).name != "cmake" or not {"--build", "--workflow"} & options.keys():
            continue
        if "--build" in options and "--preset" not in options:
            found: Configured | None = Configured(place / options["--build"])
        else:
            name = options.get("--preset") or options["--workflow"]
            found = _of_preset(place, name, is_workflow="--workflow" in options)
        if found and (found.folder / "CMakeCache.txt").exists():
            return Configured(found.folder.resolve(), options.get("--config", found.configuration))
    return None


def may_regenerate(command: str | None, directory: Path) -> bool:
    """Not behind the back of a script, which may run CMake with other tools or in a container."""
    return not command or bool(folder_built_by(command, directory))


def _of_preset(source: Path, name: str, is_workflow: bool) -> Configured | None:
    """cmake-presets(7). The build itself will say what is wrong with a file that cannot be read."""
    try:
        files = list(_preset_files([source / "CMakeUserPresets.json", source / "CMakePresets.json"], source))
        if is_workflow:
            steps = _preset(files, "workflowPresets", name)["steps"]
            name = next(step["name"] for step in steps if step["type"] == "build")
        build = _preset(files, "buildPresets", name)
        configure = _preset(files, "configurePresets", build["configurePreset"])
        folder = source / _expanded(configure["binaryDir"], configure, source)
        return Configured(folder, build.get("configuration", ""))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, StopIteration, RecursionError):
        return None


def _preset_files(paths: list[Path], source: Path) -> Iterator[tuple[Path, _Preset]]:
    for path in filter(Path.is_file, paths):
        yield path, (content := json.loads(path.read_bytes()))
        included = (path.parent / _expanded(each, {}, source) for each in content.get("include", ()))
        paths += [each for each in map(Path.resolve, included) if each not in paths]


def _preset(files: Sequence[tuple[Path, _Preset]], kind: str, name: str) -> _Preset:
    """With what it inherits, of which the earlier wins."""
    path, found = next(
        (path, each) for path, content in files for each in content.get(kind, ()) if each["name"] == name
    )
    own: _Preset = dict(found)
    if "binaryDir" in own:
        own["binaryDir"] = own["binaryDir"].replace("${fileDir}", str(path.parent))
    parents = own.get("inherits", [])
    for parent in [parents] if isinstance(parents, str) else parents:
        inherited = _preset(files, kind, parent)
        own = inherited | own | {"environment": inherited.get("environment", {}) | own.get("environment", {})}
    return own


def _expanded(text: str, preset: _Preset, source: Path) -> str:
    """cmake-presets(7), "Macro Expansion"."""
    macros = {
        "sourceDir": str(source),
        "sourceParentDir": str(source.parent),
        "sourceDirName": source.name,
        "presetName": preset.get("name", ""),
        "generator": preset.get("generator", ""),
        "hostSystemName": "Linux",
        "dollar": "$",
        "pathListSep": ":",
    }

    def value(macro: re.Match[str]) -> str:
        kind, name = macro.groups()
        if kind == "env" and (own := preset.get("environment", {}).get(name)):
            return _expanded(own, preset, source)
        return os.environ.get(name, "") if kind else str(macros[name])

    return re.sub(r"\$(|p?env)\{(\w+)\}", value, text)
