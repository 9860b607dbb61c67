"""Lays another revision over the user's, so that its build remakes all that differs and harms nothing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from kbisect.code import source
from kbisect.code.binary import is_script
from kbisect.code.includes import Includes
from kbisect.model import Overlay, Test
from kbisect.support.errors import DoesNotCompile
from kbisect.support.folders import sources_of_build
from kbisect.workspace.builds.build import shows_kernels
from kbisect.workspace.builds.collateral import Collateral
from kbisect.workspace.builds.detection import regenerate
from kbisect.workspace.builds.folders import may_regenerate
from kbisect.workspace.builds.inputs import Inputs, inputs_of, is_build_file
from kbisect.workspace.builds.project import Project
from kbisect.workspace.tree import Tree


class Versions:
    def __init__(self, users: Project, tree: Tree) -> None:
        self._users, self._tree, self._root = users, tree, users.settings.root.resolve()
        self._laid: Overlay = {}
        self._made: set[Path] | None = None  # the programs that the user's own version has a rule for
        self._has_other_files = False  # than the version before

    @cached_property
    def _collateral(self) -> Collateral:
        return Collateral(self._users.builds, self._root)

    def lay(
        self, overlay: Overlay, current: Project, prepare: Callable[[], object] | None
    ) -> tuple[Project, list[Path] | None]:
        """Its project, and the sources to remake: None if no file differs from the one before.

        `prepare` builds the user's own version, if that has not been done.
        """
        existing = {file for file in (*self._laid, *overlay) if file.exists()}
        self._spare_before(overlay, current, prepare)
        if self._made is None:
            self._made = {test.program for test in current.tests if current.makes(test.program)}
        changed, self._laid = self._tree.lay(overlay), overlay
        self._has_other_files = any(file.exists() != (file in existing) for file in changed)
        self._spare_for(project := self._users.afresh())
        return project, self._outdated(project, changed, existing) if changed else None

    def without_removed(self, project: Project) -> Project:
        """Less the tests whose programs the laid version deletes, or has no rule for any more."""
        settings = project.settings
        for folder in {each.directory for each in project.builds}:
            if (sources := sources_of_build(folder)) and may_regenerate(settings.build, settings.directory):
                if self._has_other_files:  # file(GLOB) would not notice, now or when they are put back
                    self._tree.touch([sources / "CMakeLists.txt", sources / "meson.build"])
                self._tree.steadily(partial(regenerate, folder, settings.build_timeout))
                project = project.afresh()

        def is_removed(program: Path) -> bool:
            if program in (self._made or ()):
                return not project.makes(program) and all(each.plan.is_whole for each in project.builds)
            return program.resolve() in self._laid and not program.exists()

        tests = [test for test in project.tests if not is_removed(test.program)]
        return project if len(tests) == len(project.tests) else replace(project, tests=tests)

    def with_more(self, project: Project, tests: Sequence[Test]) -> Project:
        if tests:
            besides = [
                each for each in tests if not project.makes(each.program) and not each.program.exists()
            ]
            self._spare_for(
                project := replace(project.afresh(), tests=[*project.tests, *tests], besides=besides)
            )
        return project

    def _spare_for(self, project: Project) -> None:
        self._tree.spare(self._collateral.named_in(each.plan for each in project.builds))

    def require_kernels(self, project: Project) -> None:
        """It may still link, with the kernels of another version."""
        if (
            project.tests
            and shows_kernels(self._users.builds)
            and all(each.plan.is_whole and not each.nvcc for each in project.builds)
        ):
            raise DoesNotCompile("its build compiles no CUDA code. It may have to be configured anew")

    def _spare_before(self, overlay: Overlay, current: Project, prepare: Callable[[], object] | None) -> None:
        """Another version of a template or an archive makes the build redo what the user may have edited."""
        collateral, tree = self._collateral, self._tree
        others = {file for file in overlay if not source.is_c_like(file)}
        likely = collateral.named_after(overlay)
        makes = (each for each in current.builds if others and each.plan.makefiles)
        likely |= collateral.named_in(each.plan_after(others) for each in makes)
        if (likely := likely - overlay.keys()) and prepare:
            with suppress(DoesNotCompile):
                prepare()  # or what is out of date would come back, and pass for up to date
        tree.spare(filter(Path.is_file, likely))
        if others:
            tree.spare(filter(Path.is_file, set(collateral.texts) - overlay.keys()), is_likely=False)

    def _outdated(self, project: Project, changed: Sequence[Path], existing: set[Path]) -> list[Path]:
        """Make remakes nothing for new flags or for a source that is gone, and may not know the headers."""
        root = self._root
        folders = [
            root if file.suffix == ".mk" else file.parent for file in changed if is_build_file(str(file))
        ]
        beside = {
            file.parent for file in changed if source.is_c_like(file) and file.exists() != (file in existing)
        }
        includes = Includes([*_files(root), *changed])
        # In a submodule's search, the outer project may include its headers by ways that are not seen.
        has_header = any(file.suffix in source.HEADER_SUFFIXES for file in changed)
        compiled = (file for recipe in project.recipes if has_header for file in recipe.sources)
        return [file for file in compiled if not file.resolve().is_relative_to(root)] + [
            unit
            for unit in compiled_files(project)
            if unit.parent in beside
            or any(map(unit.is_relative_to, folders))
            or includes.behind(unit) & set(changed)
        ]


def inputs(project: Project) -> Inputs:
    """Of the version that is on the disk."""
    root, programs = project.settings.root.resolve(), (test.program for test in project.tests)
    scripts = (each.read_text(errors="replace") for each in programs if each.is_file() and is_script(each))
    commands = [*scripts, *(test.title for test in project.tests)]
    return inputs_of(project.builds, Includes(_files(root)), commands, root)


def compiled_files(project: Project) -> list[Path]:
    root = project.settings.root.resolve()
    if shows_kernels(project.builds):
        files = {file.resolve() for recipe in project.recipes for file in recipe.sources}
        return [file for file in files if file.is_file() and file.is_relative_to(root)]
    return [
        file for file in _files(root) if source.is_c_like(file) and file.suffix not in source.HEADER_SUFFIXES
    ]


def _files(root: Path) -> Iterator[Path]:
    """Installed packages too, since the project may include their headers."""
    for folder, folders, files in os.walk(root):
        folders[:] = [each for each in folders if not each.startswith(".") and each != "CMakeFiles"]
        yield from (Path(folder, name) for name in files)
