"""Reproduces a test's failure, under whichever schedule shows it, and names its cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kbisect.blame.by_source import diagnose_by_source
from kbisect.blame.diagnosis import diagnose
from kbisect.blame.experiments import Lab
from kbisect.blame.numerics import unnoticed_nan
from kbisect.blame.suspects import suspects_of
from kbisect.debugger.frameworks import framework_of
from kbisect.debugger.output import is_skip, matching_lines
from kbisect.device import Conditions
from kbisect.model import Cause, Diagnosis, Failure, Hazard, Test
from kbisect.project.checks import has_only_dead_asserts
from kbisect.repair.library import Library
from kbisect.runner import Capture, Run
from kbisect.workbench import Workbench

GPU_RUNS = 10
_MAX_SWAPS = 4
_SKIPPED = 77  # the status that ctest and automake reserve


@dataclass(frozen=True)
class Finding:
    runs: tuple[Run, ...]  # the last one failed, if any did
    capture: Capture | None = None
    diagnosis: Diagnosis | None = None

    @property
    def test(self) -> Test:
        return self.runs[0].test

    @property
    def failure(self) -> Failure | None:
        return self.capture.failure if self.capture else None

    @property
    def is_unjudged(self) -> bool:
        return bool(self.diagnosis and self.diagnosis.cause in (Cause.UNCHECKED, Cause.ENVIRONMENT))

    @property
    def decisive(self) -> Run:
        """The run that failed, or else the first with a hazard."""
        return (
            self.runs[-1]
            if self.failure
            else next((run for run in self.runs if run.trace.faults), self.runs[0])
        )

    @property
    def faults(self) -> tuple[Hazard, ...]:
        distinct: dict[object, Hazard] = {}
        for run in (self.decisive, *self.runs):
            for hazard in run.trace.faults:
                distinct.setdefault(
                    (
                        hazard.kind,
                        hazard.kernel_name,
                        hazard.reach,
                        frozenset(each.frames for each in hazard.accesses),
                    ),
                    hazard,
                )
        return tuple(distinct.values())


def examine(bench: Workbench, library: Library, test: Test, done: Run | None = None) -> Finding:
    """`done` is a run that was already made of the tree as it is."""
    runs = reproduce(bench, test, done)
    if not done and _lacks_host_lines(runs) and bench.add_host_lines():
        runs = reproduce(bench, test)
    why = _why_unchecked(runs[0])
    if not why and not runs[-1].failed and has_only_dead_asserts(test.program, bench.recipes):
        why = "its only checks are `assert`s, and NDEBUG removes them"
    if why:
        return Finding(
            runs[:1],
            None,
            Diagnosis(
                Cause.UNCHECKED,
                f"The test reports success, but checked nothing: {why}.",
                "Mend the command line or the set-up, and run again.",
            ),
        )
    if not runs[-1].failed:
        return replace(finding := Finding(runs), diagnosis=_latent(finding))
    with bench.progress.step(f"Catching the failure of {test.name} under gdb"):
        capture = bench.runner.capture(runs[-1])
    if not bench.device.is_deterministic:
        return Finding(runs, capture, diagnose_by_source(capture, library.patterns(bench.cuda_sources())))
    with bench.progress.step("Experimenting to find the cause"):
        return Finding(
            runs,
            capture,
            diagnose(Lab(bench.runner, capture, Finding(runs).faults, is_mid_repair=done is not None)),
        )


def reproduce(bench: Workbench, test: Test, done: Run | None = None) -> tuple[Run, ...]:
    """Runs until one fails."""
    runs = [done] if done else []
    for conditions in _conditions(bench, runs):
        if runs and (runs[-1].failed or _why_unchecked(runs[0])):
            break
        if not done or conditions != done.conditions or not bench.device.is_deterministic:
            order = (
                f", {conditions.schedule.partition(':')[0]} order"
                if bench.device.is_deterministic
                else " on the GPU"
            )
            with bench.progress.step(f"Running {test.name}{order}"):
                runs.append(bench.runner.run(test, conditions))
                for launch in runs[-1].trace.launches[:1]:
                    launch.stack()  # looks up all, before a rebuild moves them
    return tuple(runs)


def _conditions(bench: Workbench, runs: Sequence[Run]) -> Iterator[Conditions]:
    """Looks at `runs` as they come: the rarer schedules are tried only where they can matter."""
    base = Conditions(seed=bench.settings.seed)
    if not bench.device.is_deterministic:
        yield from [base] * GPU_RUNS
        return
    for name in dict.fromkeys((bench.settings.schedule or "ascending", "ascending", "descending", "random")):
        yield replace(base, schedule=name)
    faults = [hazard for run in runs for hazard in run.trace.faults]
    if any(each.cause == Cause.STREAM for each in faults) or any(
        launch.stream for launch in runs[0].trace.launches
    ):
        yield replace(base, schedule="deferred")
    if any(each.cause == Cause.RACE for each in faults):
        yield replace(base, schedule="lockstep")
    swaps = [
        each.swap
        for run in runs
        if run.conditions.schedule == "ascending"
        for each in run.trace.faults
        if each.swap
    ]
    yield from (replace(base, schedule=swap) for swap in swaps[:_MAX_SWAPS])


def _lacks_host_lines(runs: Sequence[Run]) -> bool:
    """Of hazards that are mended in host code."""
    hazards = (
        each for run in runs for each in run.trace.faults if each.cause in (Cause.STREAM, Cause.LAUNCH)
    )
    return any(
        not any(frame.file for frame in access.launch.stack()[:2])
        for each in hazards
        for access in each.accesses
    )


def _why_unchecked(run: Run) -> str | None:
    if (
        (framework := framework_of(run.output))
        and not framework.first_failure(run.output)
        and (why := framework.why_unchecked(run.output))
    ):
        return why
    did_work = any(launch.kind in ("launch", "library") for launch in run.trace.launches)
    if run.status == _SKIPPED and not did_work:
        return f"it exits with {_SKIPPED}, which means skipped"
    if run.failed or did_work or not run.trace.is_complete:
        return None
    if said := next(matching_lines(run.output, is_skip), None):
        return f"no kernel ran, and it says “{said[1][:100]}”"
    return (
        "it holds CUDA code, but no kernel ran"
        if run.trace.has_kernels and not run.trace.faults and not run.trace.launches
        else None
    )


def _latent(finding: Finding) -> Diagnosis | None:
    if faults := sorted(finding.faults, key=lambda each: each.cause != Cause.BARRIER):
        summary = (
            f"The test passes under every schedule tried, but {faults[0].kernel_name or 'a copy'} has "
            "a hazard that another GPU, compiler or input can bring out."
        )
        return Diagnosis(faults[0].cause, summary, "", suspects_of(faults), tuple(faults))
    if birth := unnoticed_nan(finding.runs[0].trace):
        summary = (
            f"The test passes, but the results that it copies back hold a NaN, born in {birth.kernel_name}."
        )
        return Diagnosis(
            Cause.NAN,
            summary,
            "A check such as `error > tolerance` lets a NaN through; `!(error <= tolerance)` does not.",
            suspects_of([birth]),
            (birth,),
        )
    return None
