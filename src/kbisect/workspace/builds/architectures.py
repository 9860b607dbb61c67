"""The GPU architectures that a build asks for."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from kbisect.code import source
from kbisect.code.binary import best_of
from kbisect.code.toolkit import dotted, find_toolkit, first_release_for, last_release_for
from kbisect.support import tools
from kbisect.support.folders import project_root
from kbisect.workspace.builds.recipes import Recipe

ARCHITECTURE_FLAGS = r"-gencode|--generate-code|-arch|--gpu-architecture|-code|--gpu-code"
_ASKED = re.compile(r"(?:arch|architecture)[ =](?:compute|sm|lto)_(\d+)([af]?)")
_GROUP = re.compile(r" (?:-arch|--gpu-architecture)[ =](native|all-major|all)\b")
_REFUSED = re.compile(
    r"fatal *: (?:Unsupported gpu architecture|Value(?=.* is not defined for option 'gpu)) "
    r"'(?:sm|compute)_(\d+)"
)
_CONFIGURATIONS = ("akefile", ".mk", ".inc", ".ninja", ".sh", ".cmake", "CMakeLists.txt", "meson.build")


def architecture_for_ptx(recipe: Recipe) -> str | None:
    """As in 90a. None if it leaves the choice to nvcc."""
    line = " ".join(recipe.words)
    asked = [(int(number), suffix) for number, suffix in _ASKED.findall(line)]
    asked += [(each, "") for group in _GROUP.findall(line) for each in members_of(group, recipe.words[0])]
    return best_of(asked) if asked else None


def architecture_flags(recipe: Recipe) -> list[str]:
    pairs = re.findall(rf"\0({ARCHITECTURE_FLAGS})[\0=]([^\0]+)", "\0".join(recipe.words))
    return [f"{flag}={value}" for flag, value in pairs]


@cache
def members_of(group: str, nvcc: str) -> list[int]:
    """What `native` or `all` stands for. With no GPU, `native` is none."""
    plan = tools.attempt([nvcc, "--dryrun", f"-arch={group}", "-c", "-x", "cu", os.devnull]).stderr
    found = [] if "Cannot find valid GPU" in plan else re.findall(r"-arch compute_(\d+)", plan)
    return sorted(set(map(int, found)))


def refused_architecture(log: str) -> int | None:
    """The one that a build failed on, since its nvcc does not know it."""
    return int(found[1]) if (found := _REFUSED.search(log)) else None


def remedy_for_architecture(number: int, nvcc: str | None, directory: Path) -> str:
    listing = tools.attempt([find_toolkit(nvcc).nvcc, "--list-gpu-arch"]).stdout
    known = sorted(map(int, re.findall(r"compute_(\d+)", listing)))
    if not known or number in known:  # a script has run another nvcc
        return f"Take sm_{number} out of the build's flags, or build with a toolkit that knows it."
    if number < known[0]:
        nearest, last = known[0], last_release_for(number)
        problem = f"This nvcc has dropped sm_{number}: the oldest that it knows is sm_{nearest}."
        other = f" Or build with CUDA {dotted(last)}, the last that knows sm_{number}." if last else ""
    else:
        nearest, first = max(each for each in known if each < number), first_release_for(number)
        problem = f"This nvcc does not know sm_{number}: the nearest that it knows is sm_{nearest}."
        other = f" Or build with CUDA {dotted(first)} or later." if first and number > known[-1] else ""
    place = next(_lines_that_ask(number, directory), "the build's flags")
    return f"{problem} In {place}, change {number} to {nearest}, or take it out if others are listed.{other}"


def _lines_that_ask(number: int, directory: Path) -> Iterator[str]:
    """In the files that people write, the nearest first; or else in CMake's cache."""
    asks = re.compile(rf"^[^#\n]*(?:(?:sm|compute)_|(?:arch|sm|gencode)[^#\n]*\b){number}\b", re.M | re.I)
    files = source.files_under([project_root(directory)], (*_CONFIGURATIONS, "Presets.json"))
    own = (each for each in files if not (each.parent / "CMakeCache.txt").exists() or each.suffix == ".txt")
    for file in (*sorted(own, key=lambda each: each.parent != directory), directory / "CMakeCache.txt"):
        if file.is_file() and (found := asks.search(text := os.fsdecode(file.read_bytes()))):
            line = text.count("\n", 0, found.end()) + 1
            yield f"{os.path.relpath(file)}:{line}"
