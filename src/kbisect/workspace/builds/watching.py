"""Learns the compiler commands of a build by watching it run."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from kbisect.support import preloads
from kbisect.support.shell import LAUNCHERS, Command
from kbisect.support.starts import Start, starts_during
from kbisect.workspace.builds.recipes import Recipe, is_compiler, recipes_of
from kbisect.workspace.builds.response_files import expanded_arguments


def watch_compilers(build: Callable[[Mapping[str, str]], object]) -> list[Recipe]:
    """Those that can be run again. `build` must add the variables that it is given to the environment."""
    first: dict[Path | None, Recipe] = {}  # a compiler cache or a wrapper starts the compiler once more
    starts = starts_during(lambda ours: build(ours | preloads.for_a_build(ours["LD_PRELOAD"])))
    for recipe in recipes_of(command for start in starts for command in _compiler_in(start)):
        if recipe.directory.is_dir() and all(map(Path.is_file, recipe.sources)):
            first.setdefault(recipe.output, recipe)
    return list(first.values())


def _compiler_in(start: Start) -> Iterator[Command]:
    words, variables = start.words, start.environment
    while words and Path(words[0]).name in LAUNCHERS:
        words = words[1:]
    if not words or not is_compiler(words[0]) or "_NVVM_BRANCH_" in variables:  # nvcc sets it for its helpers
        return
    compiler = words[0] if "/" in words[0] else shutil.which(words[0], path=variables.get("PATH")) or words[0]
    before, after = (
        shlex.split(variables.get(name, ""))
        if compiler.endswith("nvcc") and variables.get(name) != os.environ.get(name)
        else []
        for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
    )
    arguments = expanded_arguments(words[1:], start.directory, start.response_files)
    yield Command(start.directory, (compiler, *before, *arguments, *after))
