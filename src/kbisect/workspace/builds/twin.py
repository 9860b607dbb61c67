"""A twin of the test, its own files at -O0 -g: exact lines, and no value optimised out."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kbisect.code.binary import origin_folders
from kbisect.model import Test
from kbisect.support import cache, errands, tools
from kbisect.support.errors import DoesNotCompile
from kbisect.workspace.builds.checks import is_test_code
from kbisect.workspace.builds.recipes import INPUT_FILES, Recipe
from kbisect.workspace.builds.side_ptx import compile_cached

_OPTIMISATION = r"-O\w*|-s|-g0|-flto.*|-Wl,(-s|--strip-\w+)"
_NVCC_FLAGS = ("-g", "-Xcompiler", "-O0,-U_FORTIFY_SOURCE,-w")
_HOST_FLAGS = ("-g", "-O0", "-U_FORTIFY_SOURCE", "-w")


class Twins:
    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder, self._seconds = folder, seconds
        self._made: dict[Path, Path | None] = {}
        self._linked: set[Path] = set()
        self._started: dict[Path, errands.Errand[Path | None]] = {}

    def prepare(self, tests: Sequence[Test], recipes: Sequence[Recipe]) -> None:
        """In the background, and with a core left for other work."""
        turn = threading.Semaphore(errands.cores() - 1)
        for program in dict.fromkeys(each.program for each in tests):
            self._started[program] = errands.Errand(partial(self._link, program, recipes), turn)

    def forget(self) -> None:
        """Before a rebuild, or when the sources change."""
        errands.call_off(*self._started.values())
        self._started.clear()
        self._made.clear()

    def of(self, test: Test, recipes: Sequence[Recipe]) -> Test | None:
        if test.program not in self._made:
            try:
                started = self._started.get(test.program)
                self._made[test.program] = started.result() if started else self._link(test.program, recipes)
            except DoesNotCompile:
                self._made[test.program] = None
        if not (twin := self._made[test.program]):
            return None
        # $ORIGIN in the run path means the original's folder.
        inherited = test.environment.get("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH"))
        folders = [*filter(None, [inherited]), *origin_folders(test.program)]
        return replace(
            test,
            program=twin,
            environment={**test.environment, **({"LD_LIBRARY_PATH": ":".join(folders)} if folders else {})},
        )

    def _link(self, program: Path, recipes: Sequence[Recipe]) -> Path | None:
        makers = {recipe.output: recipe for recipe in recipes}
        link = makers.get(program)
        if not link or not link.links:
            return None
        words = link.without(_OPTIMISATION, "--optimize")
        origins = [_origin(link, word, makers) for word in words]
        if not any(is_test_code(file) for _, file in filter(None, origins)):
            return None
        # A source that the link would compile goes through the cache too.
        command = [
            str(self._object(*origin)) if origin and (origin[0] is link or is_test_code(origin[1])) else word
            for word, origin in zip(words, origins, strict=True)
        ]
        twin = self._folder / cache.digest(str(program), str(program.stat().st_mtime_ns), *command)
        (twin := twin / program.name).parent.mkdir(exist_ok=True)
        # A patch to device code leaves it good, since the program is not rebuilt either.
        if twin not in self._linked:
            if tools.attempt([*command, "-o", twin], link.directory, seconds=self._seconds).returncode:
                return None
            self._linked.add(twin)
        return twin

    def _object(self, recipe: Recipe, file: Path) -> Path:
        flags = (_NVCC_FLAGS if recipe.is_nvcc else _HOST_FLAGS) * is_test_code(file)
        command = recipe.without(f"-c|{_OPTIMISATION}|{INPUT_FILES}", "--optimize")
        mode = [] if recipe.has("-dc|--device-c") else ["-c"]
        spelling = next(each for each in recipe.words if recipe.path(each) == file)
        return compile_cached([*command, *flags, *mode, spelling], recipe.directory, ".o", self._seconds)[0]


def _origin(link: Recipe, word: str, makers: Mapping[Path | None, Recipe]) -> tuple[Recipe, Path] | None:
    """The source behind a word of the link, and the command that compiles it."""
    if (path := link.path(word)) in link.sources:
        return link, path
    recipe = makers.get(path)
    return (recipe, recipe.sources[0]) if recipe and not recipe.links and len(recipe.sources) == 1 else None
