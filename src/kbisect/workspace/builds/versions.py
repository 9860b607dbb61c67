"""Builds one version of the project after another, in the user's own folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from kbisect.code import source
from kbisect.code.includes import Includes
from kbisect.harness.native.wrapper import is_script
from kbisect.model import Test
from kbisect.report.progress import Progress
from kbisect.support.errors import CannotJudge
from kbisect.support.settings import Settings
from kbisect.workbench import Workbench, open_workbench
from kbisect.workspace.builds.build import shows_kernels
from kbisect.workspace.builds.collateral import Collateral
from kbisect.workspace.builds.inputs import Inputs, inputs_of, is_build_file
from kbisect.workspace.builds.side_ptx import DoesNotCompile
from kbisect.workspace.tree import Overlay


class Versions:
    def __init__(self, first: Workbench) -> None:
        self.bench = self.first = first
        self.builds = 0
        self._laid: Overlay = {}
        self._root = first.settings.root.resolve()
        self._settings = replace(first.settings, device="gpu" if first.card else "cpu")
        self._had_kernels = shows_kernels(first.builds)
        self._collateral = Collateral(first.builds, self._root)

    def build(self, overlay: Overlay) -> Workbench:
        """Raises DoesNotCompile."""
        existing = {file for file in (*self._laid, *overlay) if file.exists()}
        self._spare_before(overlay)
        changed, self._laid = self.first.tree.lay(overlay), overlay
        self.bench = self.fresh_bench(self.first.tests, self._settings)
        self.first.tree.spare(self._collateral.named_in(each.plan for each in self.bench.builds))
        self.bench.outdate(self._outdated(changed, existing))
        self.builds += bool(changed)
        self.bench.prepare()
        if self._had_kernels and all(each.plan.is_whole and not each.nvcc for each in self.bench.builds):
            # It may still link, with the kernels of another version.
            raise DoesNotCompile("its build compiles no CUDA code. It may have to be configured anew")
        if not self.bench.card:
            self.bench.prepare_cpu_device()
        return self.bench

    def _spare_before(self, overlay: Overlay) -> None:
        """Another version of a template or an archive makes the build redo what the user may have edited."""
        collateral, tree = self._collateral, self.first.tree
        others = {file for file in overlay if not source.is_c_like(file)}
        likely = collateral.named_after(overlay)
        makes = (each for each in self.bench.builds if others and each.plan.makefiles)
        likely |= collateral.named_in(each.plan_after(others) for each in makes)
        if (likely := likely - overlay.keys()) and self.bench is self.first:
            with suppress(DoesNotCompile):
                self.first.prepare()  # or what is out of date would come back, and pass for up to date
        tree.spare(filter(Path.is_file, likely))
        if others:
            tree.spare(filter(Path.is_file, set(collateral.texts) - overlay.keys()), is_likely=False)

    def fresh_bench(self, tests: Sequence[Test], settings: Settings) -> Workbench:
        """Another version may be built by other commands."""
        first = self.first
        bench = Workbench(
            tests,
            replace(settings, device=self._settings.device),
            first.tree,
            first.scratch,
            first.progress,
            first.card,
        )
        if not bench.can_rebuild:
            raise DoesNotCompile(f"nothing here builds {tests[0].name}")
        return bench

    def inputs(self) -> Inputs:
        """Of the version that was built last."""
        tests = self.bench.tests
        scripts = (
            test.program.read_text(errors="replace")
            for test in tests
            if test.program.is_file() and is_script(test.program)
        )
        return inputs_of(
            self.bench.builds,
            Includes(self._files()),
            [*scripts, *(test.title for test in tests)],
            self._root,
        )

    def units(self) -> list[Path]:
        """The files that are compiled."""
        recipes = self.bench.recipes
        if shows_kernels(self.bench.builds):
            files = {file.resolve() for recipe in recipes for file in recipe.sources}
            return [file for file in files if file.is_file() and file.is_relative_to(self._root)]
        return [
            file
            for file in self._files()
            if source.is_c_like(file) and file.suffix not in source.HEADER_SUFFIXES
        ]

    def _outdated(self, changed: Sequence[Path], existing: set[Path]) -> list[Path]:
        """Make remakes nothing for new flags or for a source that is gone, and may not know the headers."""
        folders = [
            self._root if file.suffix == ".mk" else file.parent
            for file in changed
            if is_build_file(str(file))
        ]
        beside = {
            file.parent for file in changed if source.is_c_like(file) and file.exists() != (file in existing)
        }
        includes = Includes([*self._files(), *changed]) if changed else None
        # In a submodule's search, the outer project may include its headers by ways that are not seen.
        has_header = any(file.suffix in source.HEADER_SUFFIXES for file in changed)
        compiled = (file for recipe in self.bench.recipes if has_header for file in recipe.sources)
        return [file for file in compiled if not file.resolve().is_relative_to(self._root)] + [
            unit
            for unit in self.units()
            if includes
            and (
                unit.parent in beside
                or any(map(unit.is_relative_to, folders))
                or includes.behind(unit) & set(changed)
            )
        ]

    def _files(self) -> Iterator[Path]:
        for folder, folders, files in os.walk(self._root):
            folders[:] = [each for each in folders if not each.startswith(".") and each != "CMakeFiles"]
            yield from (Path(folder, name) for name in files)

    def put_back(self) -> list[str]:
        """The sources, and the build with them."""
        return self.first.tree.settle(
            lambda: self.fresh_bench(self.first.tests, self._settings).prepare("Putting the build back")
        )


@contextmanager
def open_versions(tests: Sequence[Test], settings: Settings, progress: Progress) -> Iterator[Versions]:
    with open_workbench(tests, settings, progress) as first:
        if not first.can_rebuild:
            raise CannotJudge(f"kbisect found no way to rebuild {tests[0].name}. Give --build COMMAND.")
        yield Versions(first)
