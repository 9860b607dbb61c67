"""How one revision of the project is built, and from which files."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kbisect.code import source
from kbisect.code.binary import is_script
from kbisect.code.device_code import DeviceCode
from kbisect.code.includes import Includes
from kbisect.code.toolkit import Toolkit, find_toolkit
from kbisect.model import Test
from kbisect.support.settings import Settings
from kbisect.workspace.builds.build import Build, shows_kernels
from kbisect.workspace.builds.detection import custom_build, detect_build, folder_build
from kbisect.workspace.builds.extensions.setups import setups_run_by
from kbisect.workspace.builds.folders import folder_around
from kbisect.workspace.builds.generated import is_generated
from kbisect.workspace.builds.inputs import CONFIGURING_FILES
from kbisect.workspace.builds.own_build import own_build_of
from kbisect.workspace.builds.recipes import Recipe


@dataclass(frozen=True)
class Project:
    tests: Sequence[Test]
    settings: Settings
    run_time_toolkit: Toolkit | None = None  # if tests compile their kernels themselves
    watched: Sequence[Recipe] = ()  # seen in a real build, or read in compile_commands.json
    besides: Sequence[Test] = ()  # those of the tests that the user's own command does not build

    def afresh(self) -> Project:
        """Its builds are read again: another version, or a build, may have changed them."""
        return replace(self, watched=())

    @cached_property
    def builds(self) -> list[Build]:
        command, directory, seconds = (
            self.settings.build,
            self.settings.directory,
            self.settings.build_timeout,
        )
        if command and self.run_time_toolkit and setups_run_by(command, directory):
            command = None  # its extensions are built aside
        ours = [each for each in self.tests if own_build_of(each.program, seconds)]
        if ours and len(ours) == len(self.tests):
            command = None
        users = [custom_build(command, directory, seconds, list(_folders_of(self.tests)))] if command else []
        found = (
            # ctest may name a tool that starts the program, or a program outside the build folder.
            folder_build(folder, [] if program.exists() else [program], seconds)
            if folder and not folder_around(program)
            else detect_build(program, directory, seconds)
            for program, folder in _folders_of([*self.besides, *ours] if command else self.tests).items()
        )
        return list(dict.fromkeys([*users, *filter(None, found)]))

    def makes(self, program: Path) -> bool:
        return program.resolve() in self.targets or any(each.output == program for each in self.recipes)

    @cached_property
    def recipes(self) -> list[Recipe]:
        outputs = {recipe.output for recipe in self.watched}
        planned = (each for build in self.builds for each in build.recipes if each.output not in outputs)
        return list(dict.fromkeys([*self.watched, *planned]))

    @cached_property
    def toolkit(self) -> Toolkit:
        nvcc = next((recipe.words[0] for recipe in self.recipes if recipe.is_nvcc), "nvcc")
        return self.run_time_toolkit or find_toolkit(shutil.which(nvcc))

    @property
    def can_rebuild(self) -> bool:
        return bool(self.builds or self.run_time_toolkit)

    def sources(self, code: DeviceCode | None) -> list[Path]:
        """The user's CUDA files, the headers that they include, and a Python project's modules."""
        root = [self.settings.root]
        files = {file for unit in (code.units if code else ()) for file in unit.inputs}
        files = files or self._known_inputs or set(source.files_under(root))
        if self.run_time_toolkit:
            files.update(source.files_under(root, (".py",)))
        return sorted(file for file in files if not self.toolkit.is_system_file(str(file)))

    def inputs(self) -> Iterator[Path]:
        """An edit to one would pass for the effect of a patch or a commit."""
        if self._known_inputs and not self.run_time_toolkit:
            yield from self._known_inputs
            return
        root = [self.settings.root] * bool(self.builds)
        files = set(source.files_under(root, source.C_SUFFIXES))
        if shows_kernels(self.builds):
            behind = Includes(files).behind
            files = {file for recipe in self.recipes for unit in recipe.sources for file in behind(unit)}
        yield from files
        yield from (file for build in self.builds for file in build.plan.makefiles if file.suffix != ".d")
        yield from source.files_under(root, CONFIGURING_FILES)
        yield from (test.program for test in self.tests if test.program.is_file() and is_script(test.program))
        if self.run_time_toolkit:
            yield from source.files_under([self.settings.root], (".py", *source.C_SUFFIXES))

    @cached_property
    def _known_inputs(self) -> set[Path]:
        """Empty unless they are certain. They spare a search of all around a lone file, such as a home."""
        known = [build.known_inputs for build in self.builds]
        files = (file for each in known for file in each or ()) if all(known) else ()
        return {file for file in files if not self.toolkit.is_system_file(str(file))}

    @property
    def targets(self) -> set[Path]:
        """The files that the builds have a rule for."""
        return {file for build in self.builds for file in build.plan.targets}

    def is_generated(self, file: Path) -> bool:
        # Without git or the build's rules, only its kernels tell the user's header from a script's.
        can_tell = (self.settings.root / ".git").exists() or shows_kernels(self.builds)
        is_code = source.is_c_like(file) if can_tell else source.has_device_code(file)
        return is_generated(file, self.builds, is_code or file.suffix == ".py")

    def dependents(self, changed: Sequence[Path], code: DeviceCode | None) -> list[Path]:
        """A makefile may not know which headers an object depends on."""
        if code and code.units:
            return [unit.source for unit in code.units if set(changed) & set(map(Path.resolve, unit.inputs))]
        is_header = any(file.suffix in source.HEADER_SUFFIXES for file in changed)
        return [file for file in self.sources(None) if file.suffix == ".cu"] if is_header else []


def _folders_of(tests: Sequence[Test]) -> dict[Path, Path | None]:
    """The programs to build for them, each with ctest's build folder."""
    return {
        each.program: each.ctest.folder
        for test in tests
        for each in test.with_fixtures
        if not each.interpreter
    }
