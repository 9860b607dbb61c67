"""A twin of the test, its own files at -O0 -g: exact lines, and no value optimised out."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kbisect.code.binary import origin_folders
from kbisect.model import Test
from kbisect.support import cache, tools
from kbisect.support.errors import DoesNotCompile
from kbisect.workspace.builds.checks import is_test_code
from kbisect.workspace.builds.recipes import INPUT_FILES, Recipe
from kbisect.workspace.builds.side_ptx import compile_cached

_OPTIMISATION = r"-O\w*|-s|-g0|-flto.*|-Wl,(-s|--strip-\w+)"


class Twins:
    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder, self._seconds = folder, seconds
        self._recipes: dict[Path | None, Recipe] = {}
        self._made: dict[Path, Path | None] = {}

    def forget(self) -> None:
        """After a rebuild."""
        self._made.clear()

    def of(self, test: Test, recipes: Sequence[Recipe]) -> Test | None:
        if test.program not in self._made:
            self._recipes = {recipe.output: recipe for recipe in recipes}
            try:
                self._made[test.program] = self._link(test.program)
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

    def _link(self, program: Path) -> Path | None:
        link = self._recipes.get(program)
        if not link or not link.links:
            return None
        words = link.without(_OPTIMISATION, "--optimize")
        objects = [self._unoptimised(link, word) for word in words]
        if not any(objects):
            return None
        twin = self._folder / cache.digest(str(program), str(program.stat().st_mtime_ns)) / program.name
        twin.parent.mkdir(exist_ok=True)
        command = [str(made or word) for word, made in zip(words, objects, strict=True)]
        done = tools.attempt([*command, "-o", twin], link.directory, seconds=self._seconds)
        return None if done.returncode else twin

    def _unoptimised(self, link: Recipe, word: str) -> Path | None:
        path = link.path(word)
        recipe = link if path in link.sources else self._recipes.get(path)
        if not recipe or (recipe is not link and (recipe.links or len(recipe.sources) != 1)):
            return None
        file = path if recipe is link else recipe.sources[0]
        if not is_test_code(file):
            return None
        flags = (
            ["-g", "-Xcompiler", "-O0,-U_FORTIFY_SOURCE,-w"]
            if recipe.is_nvcc
            else ["-g", "-O0", "-U_FORTIFY_SOURCE", "-w"]
        )
        command = recipe.without(f"-c|{_OPTIMISATION}|{INPUT_FILES}", "--optimize")
        mode = [] if recipe.has("-dc|--device-c") else ["-c"]
        spelling = next(each for each in recipe.words if recipe.path(each) == file)
        return compile_cached([*command, *flags, *mode, spelling], recipe.directory, ".o", self._seconds)[0]
