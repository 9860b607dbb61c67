"""How a test stands in the version that others are compared with, and how it stands in those."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path

from kbisect.blame.unchecked import unchecked
from kbisect.device import Conditions
from kbisect.examine import Finding, examine, reproduce
from kbisect.hardware import compose as on_hardware
from kbisect.hardware.case import Case
from kbisect.hardware.leads import Leads
from kbisect.hardware.observe import observe
from kbisect.hardware.rates import Jury, attempts_to_see, tally, until_failure
from kbisect.model import Cause, Failure, Hazard, Report, Tally, Test
from kbisect.repair.library import Library
from kbisect.rig import Run
from kbisect.search.compose import compose
from kbisect.support.errors import CannotJudge
from kbisect.workbench import Workbench


class State(StrEnum):
    PASSES = "passes"
    FAILS = "fails"
    UNCHECKED = "checks nothing"
    UNBUILT = "does not build"


@dataclass(frozen=True)
class Standing:
    state: State
    detail: str = ""
    failure: Failure | None = None
    hazards: tuple[Hazard, ...] = ()
    launched: frozenset[str] = frozenset()  # on the CPU device
    fails_under: str | None = None  # another schedule than the one that it is judged by

    def __str__(self) -> str:
        return f"{self.state} {self.detail.strip()}".strip()


@dataclass(frozen=True)
class Baseline:
    test: Test
    report: Report
    standing: Standing
    conditions: Conditions  # under which it fails, if it does
    rate: Tally | None = None  # on a GPU


def take_baseline(bench: Workbench, library: Library, test: Test, folder: Path) -> Baseline:
    if not bench.card:
        finding = examine(bench, test)
        report = compose(bench, finding, None, None, (), (), folder)
        conditions = finding.runs[-1 if finding.failure else 0].conditions
        return Baseline(test, report, _standing(report, finding.runs), conditions)
    case = Case(seen := observe(bench, test), leads := Leads(bench, library))
    if seen.obstacle and not seen.runs:
        raise CannotJudge(f"{seen.obstacle.summary} {seen.obstacle.advice}")
    case.suspects = leads.suspects(seen.capture) if seen.capture else ()
    screened: Sequence[Run] = ()
    if bench.settings.screen and case.wants_opinion:
        with suppress(CannotJudge):
            bench.prepare_cpu_device()
            finding = examine(bench, test)
            case.opinion, screened = compose(bench, finding, None, None, (), (), folder), finding.runs
    report = on_hardware.compose(bench, case, None, (), folder)
    return Baseline(test, report, _standing(report, screened), seen.conditions, tally(seen.runs))


def _standing(report: Report, runs: Sequence[Run]) -> Standing:
    state = (
        State.FAILS
        if report.failure
        else State.UNCHECKED
        if report.cause == Cause.UNCHECKED
        else State.PASSES
    )
    rate = f"(failed {report.rates.before})" if report.rates else ""
    return Standing(state, f"{_where(report.failure)} {rate}".strip(), report.failure, *_seen_in(runs))


def run_as_baseline(bench: Workbench, baseline: Baseline) -> tuple[Run | None, str]:
    """The run that fails, or on the CPU device the one that passes; and on a GPU, the count."""
    test, conditions, settings = baseline.test, baseline.conditions, bench.settings
    with bench.progress.step(f"Running {test.name}"):
        if not baseline.rate:
            return bench.cpu.run(test, conditions), ""
        repeat = partial(bench.gpu.repeat, test, conditions)
        if (first := bench.gpu.run(test, conditions)).failed or unchecked([first], bench.recipes):
            return first, ""
        if baseline.rate.failed:
            retest = Jury[Run](baseline.rate, settings.confidence, settings.runs).retest(repeat)
        else:
            retest = until_failure(repeat, settings.runs)
    if not retest.is_conclusive:
        raise CannotJudge(
            f"{test.name} failed {baseline.rate} before and {retest.tally} after, which may be luck. "
            "Raise --runs."
        )
    return retest.failure, f"(failed {retest.tally})"


def compare(bench: Workbench, baseline: Baseline) -> Standing:
    """By the baseline's conditions; other schedules only add to the picture."""
    run, count = run_as_baseline(bench, baseline)
    if run and unchecked([run], bench.recipes):
        return Standing(State.UNCHECKED)
    failure = None
    if run and run.failed:
        with bench.progress.step(f"Catching the failure of {run.test.name} under gdb"):
            runner, attempts = (
                (bench.gpu, attempts_to_see(baseline.rate))
                if baseline.rate and baseline.rate.failed
                else (bench.gpu if bench.card else bench.cpu, 1)
            )
            failure = runner.capture(run, attempts=attempts).failure
    runs: Sequence[Run] = ()
    if not bench.card:
        runs = reproduce(bench, baseline.test, run)
    elif bench.settings.screen:
        with suppress(CannotJudge):
            bench.prepare_cpu_device()
            runs = reproduce(bench, baseline.test)
    other = (
        runs[-1].conditions.schedule.partition(":")[0] if runs and runs[-1].failed and not failure else None
    )
    detail = f"{_where(failure)} {count}".strip() + (
        f" but fails in {other} order{' on the CPU device' * bool(bench.card)}" if other else ""
    )
    return Standing(State.FAILS if failure else State.PASSES, detail, failure, *_seen_in(runs), other)


def _seen_in(runs: Sequence[Run]) -> tuple[tuple[Hazard, ...], frozenset[str]]:
    launched = frozenset(launch.name for run in runs for launch in run.trace.launches if launch.kernel)
    return Finding(tuple(runs)).faults if runs else (), launched


def _where(failure: Failure | None) -> str:
    return f"at {failure.frame.place}" if failure and failure.frame else ""
