"""Reproduces a test's failure on the CPU device, under whichever schedule shows it, and names its cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kbisect.blame.diagnosis import diagnose
from kbisect.blame.experiments import Lab
from kbisect.blame.numerics import unnoticed_nan
from kbisect.blame.suspects import suspects_of
from kbisect.blame.unchecked import unchecked, why_unchecked
from kbisect.device import Conditions
from kbisect.model import Cause, Diagnosis, Failure, Hazard, Test
from kbisect.rig import Capture, Run
from kbisect.workbench import Workbench

_MAX_SWAPS = 4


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


def examine(bench: Workbench, test: Test, done: Run | None = None) -> Finding:
    """`done` is a run that was already made of the tree as it is."""
    runs = reproduce(bench, test, done)
    if not done and _lacks_host_lines(runs) and bench.add_lines():
        runs = reproduce(bench, test)
    if diagnosis := unchecked(runs, bench.recipes):
        return Finding(runs[:1], None, diagnosis)
    if not runs[-1].failed:
        return replace(finding := Finding(runs), diagnosis=_latent(finding))
    with bench.progress.step(f"Catching the failure of {test.name}"):
        capture = bench.cpu.capture(runs[-1])
    with bench.progress.step("Experimenting to find the cause"):
        return Finding(
            runs,
            capture,
            diagnose(Lab(bench.cpu, capture, Finding(runs).faults, is_mid_repair=done is not None)),
        )


def reproduce(bench: Workbench, test: Test, done: Run | None = None) -> tuple[Run, ...]:
    """Runs until one fails."""
    runs = [done] if done else []
    for conditions in _conditions(bench, runs):
        if runs and (runs[-1].failed or why_unchecked(runs[0])):
            break
        if not done or conditions != done.conditions:
            with bench.progress.step(f"Running {test.name}, {conditions.schedule.partition(':')[0]} order"):
                runs.append(bench.cpu.run(test, conditions))
                for launch in runs[-1].trace.launches[:1]:
                    launch.stack()  # looks up all, before a rebuild moves them
    return tuple(runs)


def _conditions(bench: Workbench, runs: Sequence[Run]) -> Iterator[Conditions]:
    """Looks at `runs` as they come: the rarer schedules are tried only where they can matter."""
    base = Conditions(seed=bench.settings.seed)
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
