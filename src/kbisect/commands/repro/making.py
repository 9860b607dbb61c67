"""From a run's record to a program that shows its bug, checked by building and running it."""

import importlib.util
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from kbisect.code.diffs import Files, unified_diff
from kbisect.code.sources import Sources
from kbisect.code.toolkit import Version
from kbisect.commands.repro.kernel import NoProgram, SlicedKernel, sliced_kernel
from kbisect.commands.repro.program import program_files
from kbisect.commands.repro.record import Record
from kbisect.commands.repro.shrinking import SCHEDULES, Showing, Shrinker, scene_for
from kbisect.device import Conditions
from kbisect.devices.cpu.device import CpuDevice
from kbisect.harness.python.environment import toolkit_for
from kbisect.model import Cause, Hazard, Test
from kbisect.model.snapshot import FIRST_LAUNCH, Snapshot
from kbisect.repair.diffs import candidate_from
from kbisect.report.progress import Progress
from kbisect.rig import Rig, Run
from kbisect.support import tools
from kbisect.support.errors import CannotJudge
from kbisect.workbench import Workbench, open_workbench

FIX = "repro-fix.diff"

_WITHOUT_A_LAUNCH = {
    Cause.STREAM: "the bug lies between launches, in their order",
    Cause.LOGIC: "the kernel has no hazard, and kbisect does not know the right answer",
    Cause.ROUNDOFF: "the kernel is right to within rounding",
    Cause.HOST: "the bug is in host code",
}


@dataclass
class Program:
    """As far as the making got."""

    toolkit: Version | None = None
    hazard: Hazard | None = None
    snapshot: Snapshot | None = None  # in which the hazard shows
    showing: Showing | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    checks: list[str] = field(default_factory=list)
    why_none: str | None = None


def make_program(record: Record, seconds: float, progress: Progress) -> Program:
    """`seconds` are for shrinking."""
    program, warnings = Program(), []
    try:
        with open_workbench([record.test], record.settings, progress) as bench:
            program.toolkit = bench.toolkit.release
            try:
                _Maker(bench, record, program).make(seconds)
            finally:
                warnings = bench.finish(None)
    except CannotJudge as error:
        program.why_none, program.files, program.checks, program.showing = str(error), {}, [], None
    for warning in warnings:
        progress.say(warning)
    return program


class _Maker:
    def __init__(self, bench: Workbench, record: Record, program: Program) -> None:
        self._bench, self._record, self._program, self._step = bench, record, program, bench.progress.step
        self._conditions = Conditions(record.report["schedule"] or "ascending", record.report["seed"])
        self._rig = Rig(CpuDevice(bench.toolkit), bench.toolkit, bench.settings.timeout, bench.scratch)

    def make(self, seconds: float) -> None:
        bench, program, report = self._bench, self._program, self._record.report
        if report["cause"] == Cause.STREAM or not any(
            each["blamed"] and each["kernel"] for each in report["hazards"]
        ):
            raise NoProgram(_WITHOUT_A_LAUNCH.get(report["cause"], "no single launch shows the failure"))
        bench.prepare()
        bench.prepare_cpu_device()
        broken, mended = self._versions()
        self._lay(broken)
        with self._step(f"Running {self._record.test.name}, to catch the launch"):
            run, hazard = self._catch()
        assert hazard.kernel and run.trace.snapshot
        program.hazard, program.snapshot = hazard, run.trace.snapshot
        with self._step(f"Cutting {hazard.kernel.name} out of the project"):
            kernel, patched = sliced_kernel(bench, hazard.kernel, run.trace), None
            if mended is not None:
                bench.show(mended)
                patched = sliced_kernel(
                    bench, hazard.kernel, self._run().trace if bench.is_python else run.trace
                )
                patched = patched if patched.text != kernel.text else None
        with self._step("Shrinking the launch"):
            shrinker = Shrinker(self._rig, kernel, patched, hazard)
            showing = shrinker.shrink(scene_for(hazard, [run.trace.snapshot], kernel), seconds)
        program.showing, program.hazard, program.snapshot = showing, showing.hazard, showing.snapshot
        with self._step("Building and running the program"):
            self._write_and_check(showing, kernel, patched)
        if shrinker.ran_out_of_time:
            program.checks.append(f"Shrinking stopped after {seconds:g} s; --budget gives it more.")

    def _versions(self) -> tuple[Files, Files | None]:
        """What to lay over the sources to have the bug, and to have its fix."""
        if not (path := self._record.fix):
            return {}, None
        fix, settings = self._record.report["fix"], self._bench.settings
        sources = Sources(settings.root, self._bench.toolkit, (), Path.read_bytes)
        forward, backward = (
            candidate_from(path, settings.root, sources, backwards) for backwards in (False, True)
        )
        # The user may have applied it since.
        if not backward.problem and (fix["applied"] or forward.problem):
            return backward.files, {}
        return {}, None if forward.problem else forward.files

    def _lay(self, files: Files) -> None:
        self._bench.screen(files)
        if files and not self._bench.can_screen:
            self._bench.rebuild(files)

    def _run(self, snapshot: tuple[str, int] | None = None) -> Run:
        return self._bench.cpu.run(self._record.test, replace(self._conditions, snapshot=snapshot))

    def _catch(self) -> tuple[Run, Hazard]:
        report = self._record.report
        suspect = report["kernels"][0]
        lines = {
            each["line"]
            for each in report["hazards"]
            if each["kernel"] == suspect["name"] and each["cause"] == report["cause"]
        }

        def sighting(hazards: Iterable[Hazard]) -> Hazard:
            alike = [
                each
                for each in hazards
                if (each.kernel_name, each.cause) == (suspect["name"], report["cause"])
                and (not each.harmless or each.kind in ("nan", "infinity"))
            ]
            if not alike:
                raise NoProgram(
                    f"the CPU device does not see the hazard in {suspect['name']}. Have the sources "
                    f"changed since the run?"
                )
            return min(
                alike,
                key=lambda each: (not each.frame or each.frame.line not in lines, each.kind == "infinity"),
            )

        numbers = _numbers(sighting(self._run().trace.hazards))
        reported = (suspect["launch"] or {}).get("number")
        number = (
            0
            if report["cause"] == Cause.LAUNCH
            else reported
            if reported in numbers
            else min(numbers, default=FIRST_LAUNCH)
        )
        if not (run := self._run((suspect["name"], number))).trace.snapshot:
            raise NoProgram("the test does not make the same launches in each run")
        return run, sighting(each for each in run.trace.hazards if not number or number in _numbers(each))

    def _write_and_check(self, showing: Showing, kernel: SlicedKernel, patched: SlicedKernel | None) -> None:
        program, cause = self._program, showing.hazard.cause
        title = f"{showing.hazard.kernel_name}: {cause}. One launch, cut out by kbisect. See report.md."
        program.files = files = program_files(showing, kernel, title, self._record.scrubber)
        folder = self._built(files, "broken")
        runs = self._runs(Test(folder / "repro", directory=folder))
        if not any(each.cause == cause for run in runs for each in run.trace.hazards):
            raise NoProgram("the program that was cut out does not show the bug")
        program.checks.append(f"`./repro` {_outcome(runs, cause)}.")
        if patched:
            mended = program_files(showing, patched, title, self._record.scrubber)
            file = folder / "repro.cu"
            files[FIX] = unified_diff({file: files["repro.cu"]}, {file: mended["repro.cu"]}, folder)
            other = self._built(mended, "mended")
            if any(
                run.failed or run.trace.faults for run in self._runs(Test(other / "repro", directory=other))
            ):
                raise NoProgram("the program that was cut out does not pass with the fix")
            program.checks.append(f"With `{FIX}` it passes in {', '.join(SCHEDULES)} order, with no hazard.")
        program.checks.append(self._check_python(folder, cause))

    def _check_python(self, folder: Path, cause: Cause) -> str:
        python = self._record.test.interpreter[0] if self._record.test.interpreter else sys.executable
        if python == sys.executable and not importlib.util.find_spec("cupy"):
            return "`repro.py` was not run, since CuPy is not installed here."
        try:
            rig = replace(self._rig, device=CpuDevice(toolkit_for(python)))
            runs = list(
                self._until_failure(rig, Test(folder / "repro.py", directory=folder, interpreter=(python,)))
            )
            if any(each.cause == cause for run in runs for each in run.trace.hazards):
                return f"`repro.py` {_outcome(runs, cause)}."
            failure = runs[-1].trace.account.failure
            problem = tools.first_error(failure.message) if failure else "it shows nothing"
        except CannotJudge as error:
            problem = str(error)
        del self._program.files["repro.py"]
        return f"There is no repro.py: {problem}"

    def _built(self, files: Mapping[str, bytes], name: str) -> Path:
        _write_files(folder := self._bench.scratch / name, files)
        toolkit = self._bench.toolkit
        # The nvcc of a wheel does not find its own libraries.
        nvcc = shlex.join([str(toolkit.nvcc), f"-L{toolkit.include.with_name('lib')}"])
        tools.output_of(["make", f"NVCC={nvcc}"], folder)
        return folder

    def _runs(self, test: Test) -> list[Run]:
        return list(self._until_failure(self._rig, test))

    def _until_failure(self, rig: Rig, test: Test) -> Iterator[Run]:
        assert self._program.showing
        for schedule in SCHEDULES if self._program.showing.expected else SCHEDULES[:1]:
            yield (run := rig.run(test, Conditions(schedule)))
            if run.failed:
                return


def _numbers(hazard: Hazard) -> set[int]:
    """Of its launches, as their own process counts them."""
    return {number % (1 << 32) for number in hazard.launches}


def _write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _outcome(runs: list[Run], cause: Cause) -> str:
    if runs[-1].failed:
        return f"fails in {runs[-1].conditions.schedule} order, and shows the `{cause}`"
    return f"exits with 0, but `kbisect exec` shows the `{cause}` and exits with 1"
