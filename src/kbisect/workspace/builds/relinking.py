"""Builds a copy of a program of which only compile_commands.json says how it is made."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from kbisect.code.binary import libraries_of, source_names, with_own_libraries
from kbisect.code.toolkit import find_toolkit
from kbisect.support.errors import DoesNotCompile
from kbisect.workspace.builds.architectures import architecture_flags
from kbisect.workspace.builds.linking import libraries_for
from kbisect.workspace.builds.own_build import OwnBuild, folder_for, own_build
from kbisect.workspace.builds.recipes import Recipe

_MAIN = re.compile(rb"\bint\s+main\s*\(")
_OF_EVERY_PROGRAM = ("libc.so", "libm.so", "libstdc++.so", "libgcc_s.so", "libcudart.so", "libcuda.so")


def build_copy(program: Path, recipes: Sequence[Recipe], root: Path, seconds: float) -> OwnBuild:
    """`recipes` go into the program. Its own libraries are linked into the copy, and others as they are."""
    first = next(each for each in recipes if each.cuda_sources)
    toolkit, copy = find_toolkit(first.words[0]), folder_for(program, root) / program.name
    compiling = [Recipe(each.directory, (*each.words, "-g")) for each in _distinct(recipes, program)]
    link = [first.words[0], *architecture_flags(first), f"-L{toolkit.include.with_name('lib')}"]
    link += _libraries(program, recipes, root)
    try:
        (build := own_build(copy, compiling, Recipe(first.directory, tuple(link)), seconds)).run()
    except DoesNotCompile as error:
        if not (more := libraries_for(error.log, toolkit, copy.parent)):
            raise
        (build := own_build(copy, compiling, Recipe(first.directory, (*link, *more)), seconds)).run()
    return build.saved()


def _distinct(recipes: Sequence[Recipe], program: Path) -> list[Recipe]:
    """The symbols give only the names of sources, and one source may be compiled for several programs."""

    def distance(recipe: Recipe) -> tuple[bool, int]:
        output = recipe.output or recipe.directory
        is_named = any(re.split(r"[.-]", part)[0] == program.stem for part in output.parts)
        return not is_named, len(Path(os.path.relpath(output, program)).parts)

    chosen: dict[object, Recipe] = {}
    for recipe in sorted((each for each in recipes if each.sources), key=distance):
        file = recipe.sources[0]
        # Of namesakes, a program may hold both of two libraries' files, but only one main.
        chosen.setdefault(file.name if _MAIN.search(file.read_bytes()) else file, recipe)
    return [each for each in recipes if each in chosen.values()]


def _libraries(program: Path, recipes: Sequence[Recipe], root: Path) -> list[str]:
    """Those that the database's own link names, and those that the loader finds for the program."""
    links = (each for each in recipes if each.output == program)
    named = [word for each in links for word in each.words if word.startswith(("-l", "-L"))]
    if not (files := with_own_libraries(program, root)):
        return named
    compiled = {name for each in recipes for file in each.sources for name in (file.stem, file.name)}
    rebuilt = {each.path for each in files[1:] if compiled & source_names(each.path)}
    loaded = [
        place
        for name, place in libraries_of(files[0], {}).items()
        if place and place not in rebuilt and not name.startswith(_OF_EVERY_PROGRAM)
    ]
    paths = (
        word
        for each in loaded
        for word in (f"-Xlinker=-rpath={each.parent}", f"-L{each.parent}", f"-l:{each.name}")
    )
    return [*named, *dict.fromkeys(paths)]
