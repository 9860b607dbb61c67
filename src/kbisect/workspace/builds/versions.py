"""Lays another revision over the user's, so that its build remakes all that differs and harms nothing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from kbisect.code import source
from kbisect.code.binary import is_script
from kbisect.code.includes import Includes
from kbisect.model import Overlay
from kbisect.support.errors import DoesNotCompile
from kbisect.workspace.builds.build import shows_kernels
from kbisect.workspace.builds.collateral import Collateral
from kbisect.workspace.builds.inputs import Inputs, inputs_of, is_build_file
from kbisect.workspace.builds.project import Project
from kbisect.workspace.tree import Tree


class Versions:
    def __init__(self, users: Project, tree: Tree) -> None:
        self._users, self._tree, self._root = users, tree, users.settings.root.resolve()
        self._laid: Overlay = {}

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
        changed, self._laid = self._tree.lay(overlay), overlay
        project = self._users.afresh()
        self._tree.spare(self._collateral.named_in(each.plan for each in project.builds))
        return project, self._outdated(project, changed, existing) if changed else None

    def require_kernels(self, project: Project) -> None:
        """It may still link, with the kernels of another version."""
        if shows_kernels(self._users.builds) and all(
            each.plan.is_whole and not each.nvcc for each in project.builds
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
