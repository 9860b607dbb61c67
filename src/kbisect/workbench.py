"""The user's project, made ready for experiments: its tests, their builds and the devices to run them on."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from kbisect.cluster import Here, Site
from kbisect.cluster.steady import Steady
from kbisect.code import source
from kbisect.code.binary import architecture_of
from kbisect.code.editable import may_edit
from kbisect.code.includes import Includes
from kbisect.code.sources import Sources
from kbisect.code.toolkit import Toolkit, find_toolkit
from kbisect.commands.doctor.checkup import before_a_run
from kbisect.commands.doctor.machine import rejected_compiler
from kbisect.commands.doctor.staleness import other_flags
from kbisect.devices.cpu.device import CpuDevice
from kbisect.devices.gpu.card import Card, NoGpu, find_card
from kbisect.devices.gpu.device import GpuDevice
from kbisect.devices.slurm import Slurm
from kbisect.harness.native.wrapper import is_script
from kbisect.harness.python.environment import toolkit_for
from kbisect.model import Cause, Diagnosis, Test
from kbisect.report.progress import Progress
from kbisect.rig import Rig
from kbisect.runner import Runner
from kbisect.support import tools
from kbisect.support.errors import CannotJudge
from kbisect.support.settings import Settings
from kbisect.workspace.builds.build import Build, custom_build, detect_build, shows_kernels
from kbisect.workspace.builds.checks import own_code
from kbisect.workspace.builds.generated import is_generated
from kbisect.workspace.builds.recipes import SOURCE_SUFFIXES, Recipe, with_siblings
from kbisect.workspace.builds.side_ptx import DoesNotCompile, SidePtx, Unit
from kbisect.workspace.builds.twin import Twins
from kbisect.workspace.builds.watching import watch_compilers
from kbisect.workspace.tree import Tree, borrowed


class Workbench:
    def __init__(
        self,
        tests: Sequence[Test],
        settings: Settings,
        tree: Tree,
        scratch: Path,
        progress: Progress,
        card: Card | None = None,
    ) -> None:
        self.tests, self.settings, self.tree, self.progress = tests, settings, tree, progress
        self.scratch = scratch
        self.trial_rebuilds = self.other_rebuilds = self.screenings = 0
        self._build_environment: Mapping[str, str] = {}
        self._built: Mapping[Path, bytes] | None = {}
        self._is_stale = False
        self._to_discard: set[Path] = set()  # as the next build starts; until then, screening runs them
        self._site: Site = (
            Here()
            if settings.slurm is None
            else Slurm(settings.slurm, settings.jobs, settings.timeout, scratch, progress.say)
        )
        self._adopt(_builds_of(tests, settings), (), settings.timeout)
        self.card = None if settings.device == "cpu" else card or self._find_card()

    def _adopt(self, builds: list[Build], watched: Sequence[Recipe], cpu_timeout: float) -> None:
        """The compiler commands decide the toolkit, and so the devices."""
        self.builds, settings = builds, self.settings
        outputs = {recipe.output for recipe in watched}
        planned = (recipe for build in builds for recipe in build.recipes if recipe.output not in outputs)
        self.recipes = list(dict.fromkeys([*watched, *planned]))
        self._side = SidePtx(self.recipes, settings.build_timeout)
        self._twins = Twins(self.recipes, self.scratch, settings.build_timeout)
        pythons = (toolkit_for(test.interpreter[0]) for test in self.tests if test.interpreter)
        self.toolkit: Toolkit = next(pythons, None) or find_toolkit(
            shutil.which(next((recipe.words[0] for recipe in self.recipes if recipe.is_nvcc), "nvcc"))
        )
        self.cpu = Runner(
            Rig(CpuDevice(self.toolkit, self._side), self.toolkit, cpu_timeout, self.scratch),
            Steady(Here(), self.tree),
            self._twin_of,
        )
        self.gpu = Runner(
            Rig(GpuDevice(), self.toolkit, settings.timeout, self.scratch),
            Steady(self._site, self.tree),
            self._twin_of,
        )

    def _find_card(self) -> Card | None:
        try:
            with self.progress.step("Looking for a GPU"):
                return self.gpu.site.call(partial(find_card, self.toolkit.release))
        except NoGpu as why:
            if self.settings.slurm is not None:
                raise CannotJudge(
                    f"the Slurm job has no GPU: {why}. Ask for one, as in --slurm='--gres=gpu:1'."
                ) from None
            if self.settings.device == "gpu":
                raise CannotJudge(f"there is no GPU: {why}. --device cpu needs none.") from None
            self.progress.say(f"No GPU ({why}): running on the CPU device.")
            return None

    @property
    def units(self) -> list[Unit]:
        return self._side.units

    @property
    def is_python(self) -> bool:
        """Then the tests compile their kernels themselves."""
        return any(test.interpreter for test in self.tests)

    @property
    def can_rebuild(self) -> bool:
        return bool(self.builds) or self.is_python

    @property
    def can_screen(self) -> bool:
        """Whether a change to device code can be tried by recompiling its PTX alone."""
        return bool(self._side.units) or (self.is_python and not self.builds)

    def prepare(self, title: str = "Bringing the build up to date") -> None:
        before = self._program_times()
        self.watch_sources()
        try:
            self._build(title)
        except DoesNotCompile as error:
            is_refused = "unsupported" in str(error)
            advice = "".join(
                f"\n{each.summary} {each.remedy}"
                for each in (rejected_compiler(self.toolkit) if is_refused else ())
            )
            raise DoesNotCompile(f"the build fails before any patch:\n{error}{advice}") from None
        if missing := [test.program for test in self.tests if not test.program.exists()]:
            raise DoesNotCompile(f"the build did not make {missing[0]}")
        if before != self._program_times():
            self.other_rebuilds += 1
            # CMake may only now have written its new commands, and make the files that it includes.
            self._adopt([replace(build) for build in self.builds], (), self.settings.timeout)
            self.watch_sources()

    def watch_sources(self) -> None:
        """An edit to one would pass for the effect of a patch or a commit."""
        files = set(source.files_under([self.settings.root], source.C_SUFFIXES)) if self.builds else set()
        if shows_kernels(self.builds):
            includes = Includes(files)
            files = {
                file for recipe in self.recipes for unit in recipe.sources for file in includes.behind(unit)
            }
        files.update(file for build in self.builds for file in build.plan.makefiles if file.suffix != ".d")
        files.update(
            source.files_under([self.settings.root] * bool(self.builds), ("CMakeLists.txt", ".cmake"))
        )
        files.update(
            test.program for test in self.tests if test.program.is_file() and is_script(test.program)
        )
        files.update(self.sources() if self.is_python else ())
        targets = {file for build in self.builds for file in build.plan.targets}
        self.tree.watch(files, self._is_generated, targets)

    def _is_generated(self, file: Path) -> bool:
        # Without git or the build's rules, only its kernels tell the user's header from a script's.
        can_tell = (self.settings.root / ".git").exists() or shows_kernels(self.builds)
        is_code = source.is_c_like(file) if can_tell else source.has_device_code(file)
        return is_generated(file, self.builds, is_code or file.suffix == ".py")

    def obstacle_to(self, test: Test) -> Diagnosis | None:
        """What doctor finds that would stop the test on this device. Lesser findings are said aloud."""
        if is_script(test.program):
            return None
        remarks = before_a_run(test.program, test.environment, self.card, self.toolkit)
        # A job or a launcher may give it other libraries than it finds here.
        is_here = self.settings.slurm is None and not test.launcher
        remarks = [each for each in remarks if is_here or each.cause == Cause.ARCH]
        for remark in (*remarks, *other_flags(self.recipes)):
            if remark.is_fatal:
                return Diagnosis(remark.cause, f"{remark.summary} {remark.evidence}", remark.remedy)
            self.progress.say(f"Note: {remark.summary} {remark.remedy}")
        return None

    def prepare_cpu_device(self) -> None:
        if all(build.plan.is_whole for build in self.builds):
            self._compile_kernels()
        if self.builds and not self._side.units:
            self._watch_a_rebuild()
            self._compile_kernels()
        if self.builds and not self._side.units:
            # The build's commands are hidden even then, so it has to add PTX and lines itself.
            number = architecture_of(self.tests[0].program, self.settings.root)
            self._instrument(f"-gencode arch=compute_{number},code=compute_{number} -lineinfo -g")

    def _compile_kernels(self) -> None:
        with self.progress.step("Compiling the kernels for the CPU device"), suppress(DoesNotCompile):
            self.tree.steadily(self._side.refresh)

    def _watch_a_rebuild(self) -> None:
        """As after an edit to the kernels and the tests."""
        files = list(source.files_under([self.settings.root], SOURCE_SUFFIXES))
        kernels = (file for file in files if file.suffix == ".cu" or source.has_device_code(file))
        self.tree.touch({*kernels, *(file for test in self.tests for file in own_code(test.program, files))})
        self._is_stale = True
        watched = watch_compilers(partial(self._build, "Rebuilding, to see how the kernels are compiled"))
        self.other_rebuilds += 1
        self._adopt(self.builds, watched, self.cpu.rig.timeout)

    def add_lines(self) -> bool:
        """Has nvcc add line numbers, which change no code. False if that is done already, or cannot be."""
        if self._build_environment or not self.builds:
            return False
        self._instrument("-g -lineinfo")
        return True

    def _instrument(self, flags: str) -> None:
        compiled = (file for recipe in self.recipes if recipe.is_nvcc for file in recipe.sources)
        self.tree.touch({*(file for file in self.sources() if file.suffix == ".cu"), *compiled})
        self._build_environment = {"NVCC_APPEND_FLAGS": f"{os.environ.get('NVCC_APPEND_FLAGS', '')} {flags}"}
        self._is_stale = True
        try:
            self._build("Rebuilding with line numbers")
        except DoesNotCompile as error:
            raise CannotJudge(f"the build fails with NVCC_APPEND_FLAGS='{flags}':\n{error}") from None
        self.other_rebuilds += 1

    def may_edit(self, file: str | None) -> bool:
        return may_edit(file, self.settings.root, self.toolkit)

    def sources(self) -> list[Path]:
        """The user's CUDA files, the headers that they include, and a Python project's modules."""
        files = {file for unit in self._side.units for file in unit.inputs} or set(
            source.files_under([self.settings.root])
        )
        if self.is_python:
            files.update(source.files_under([self.settings.root], (".py",)))
        return sorted(file for file in files if not self.toolkit.is_system_file(str(file)))

    def texts(self) -> Sources:
        """Of the variant that the tree shows."""
        return Sources(
            self.settings.root,
            self.toolkit,
            self.sources(),
            lambda file: file.read_bytes() if file.is_file() else None,
        )

    def cuda_sources(self) -> list[Path]:
        return [file for file in self.sources() if source.has_device_code(file)]

    def show(self, files: Mapping[Path, bytes]) -> None:
        if changed := self.tree.show(files):
            # A makefile may not know which headers an object depends on.
            self.outdate([*changed, *self._dependents(changed)])
            self._is_stale, self._built = True, None
            self._twins.forget()

    def outdate(self, files: Iterable[Path]) -> None:
        """Has the build remake all that comes from these sources, now and once more at the end."""
        self.tree.touch(sources := {each.resolve() for each in with_siblings(files, self.recipes)})
        self._to_discard.update(file for build in self.builds for file in build.idle_products_of(sources))

    def screen(self, files: Mapping[Path, bytes]) -> None:
        """Makes the CPU device run the kernels with just these changes."""
        self.show(files)
        if self.can_screen:
            with self.progress.step("Recompiling the kernels"):
                self.screenings += self.tree.steadily(self._side.refresh)

    def rebuild(self, files: Mapping[Path, bytes]) -> None:
        self.show(files)
        if self._built != files:
            self._built = None
            self.trial_rebuilds += bool(self.builds)
            self._build("Rebuilding")
            self._built = files

    def finish(self, keep: Mapping[Path, bytes] | None) -> list[str]:
        """Leaves the sources as they were, or with `keep`, and the build up to date with them."""
        if not self._is_stale and not keep:
            return self.tree.restore()
        if keep:
            self.show(keep)  # raises, rather than write over an edit
        if keep and self._built == keep and not self._build_environment:
            return self.tree.keep()
        self._build_environment = {}
        self.other_rebuilds += bool(self.builds)
        title = "Rebuilding with the fix" if keep else "Putting the build back"
        return self.tree.settle(partial(self._build, title), keeps=bool(keep))

    def _dependents(self, changed: list[Path]) -> list[Path]:
        if self._side.units:
            return [
                unit.source
                for unit in self._side.units
                if set(changed) & {each.resolve() for each in unit.inputs}
            ]
        is_header = any(file.suffix in source.HEADER_SUFFIXES for file in changed)
        return [file for file in self.sources() if file.suffix == ".cu"] if is_header else []

    def _build(self, title: str, variables: Mapping[str, str] | None = None) -> None:
        self._twins.forget()
        self.tree.steadily(partial(self._run_builds, title, {**self._build_environment, **(variables or {})}))
        self._to_discard = set()

    def _run_builds(self, title: str, variables: Mapping[str, str]) -> None:
        self.tree.discard(self._to_discard)
        for build in self.builds:
            with self.progress.step(f"{title}: {build}"):
                result = build.run(variables)
            if not result.succeeded:
                raise DoesNotCompile(tools.telling_lines(result.log))

    def _program_times(self) -> list[int]:
        return [test.program.stat().st_mtime_ns for test in self.tests if test.program.exists()]

    def _twin_of(self, test: Test) -> Test | None:
        with self.progress.step(f"Building {test.name} without optimisation, to read its values"):
            return self.tree.steadily(partial(self._twins.of, test), self._twins.forget)


@contextmanager
def open_workbench(tests: Sequence[Test], settings: Settings, progress: Progress) -> Iterator[Workbench]:
    """The sources come back however it is left."""
    is_spread = settings.slurm is not None or any(test.launcher for test in tests)
    with borrowed(settings.root, progress.say, is_spread) as tree:
        yield Workbench(tests, settings, tree, tree.scratch, progress)


def _builds_of(tests: Sequence[Test], settings: Settings) -> list[Build]:
    if settings.build:
        return [custom_build(settings.build, settings.directory, settings.build_timeout)]
    programs = (test.program for test in tests if not test.interpreter)
    builds = (detect_build(program, settings.directory, settings.build_timeout) for program in programs)
    return list(dict.fromkeys(filter(None, builds)))
