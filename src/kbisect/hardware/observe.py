"""What the GPU shows of a test as it stands: how often it fails, where, and whether blocking matters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from kbisect.blame.unchecked import unchecked
from kbisect.device import Conditions
from kbisect.hardware.rates import Jury, attempts_to_see, measure, tally, until_failure
from kbisect.model import Cause, Diagnosis, Failure, Tally, Test
from kbisect.rig import Capture, Run
from kbisect.support.errors import CannotRun, Obstacle
from kbisect.workbench import Workbench

_PLAIN, _BLOCKING = Conditions(), Conditions(blocking=True)


@dataclass(frozen=True)
class Observation:
    test: Test
    runs: Sequence[Run] = ()
    capture: Capture | None = None
    otherwise: Tally | None = None  # with CUDA_LAUNCH_BLOCKING the other way, if then it never failed
    obstacle: Diagnosis | None = None  # why no more can be learnt

    @property
    def failure(self) -> Failure | None:
        return self.capture.failure if self.capture else None

    @property
    def conditions(self) -> Conditions:
        return self.runs[0].conditions


def observe(bench: Workbench, test: Test) -> Observation:
    if misfit := bench.obstacle_to(test):
        return Observation(test, obstacle=misfit)
    try:
        return _observe(bench, test)
    except Obstacle as obstacle:
        return Observation(test, obstacle=obstacle.diagnosis)
    except CannotRun as error:
        if len(bench.tests) == 1:
            raise
        return Observation(test, obstacle=Diagnosis(Cause.ENVIRONMENT, str(error)))


def _observe(bench: Workbench, test: Test) -> Observation:
    settings = bench.settings
    plain, blocking = (partial(bench.gpu.repeat, test, each) for each in (_PLAIN, _BLOCKING))
    with bench.progress.step(f"Running {test.name} on the GPU, to see how often it fails"):
        runs, otherwise = measure(plain, settings.runs), None
        if diagnosis := unchecked(runs, bench.recipes):
            return Observation(test, runs[:1], obstacle=diagnosis)
        if not tally(runs).failed:
            if (
                not until_failure(blocking, 1).failure
                or not tally(blocked := measure(blocking, settings.runs)).failed
            ):
                return Observation(test, runs)
            runs, otherwise = blocked, tally(runs)
    bench.progress.say(f"  it fails in {tally(runs)} runs")
    conditions = _BLOCKING
    if not otherwise:
        with bench.progress.step("Running it with CUDA_LAUNCH_BLOCKING=1"):
            retest = Jury[Run](tally(runs), settings.confidence, settings.runs).retest(blocking)
        if not retest.failure:
            conditions, otherwise = _PLAIN, retest.tally if retest.is_conclusive else None
    return Observation(test, runs, catch(bench, earliest_failure(runs), conditions, tally(runs)), otherwise)


def earliest_failure(runs: Sequence[Run]) -> Run:
    return min((run for run in runs if run.failed), key=lambda run: run.trace.reach)


def catch(bench: Workbench, run: Run, conditions: Conditions, rate: Tally) -> Capture:
    with bench.progress.step(f"Catching the failure of {run.test.name} under gdb"):
        capture = bench.gpu.capture(run, [conditions], 1 if run.status is None else attempts_to_see(rate))
    for launch in capture.trace.launches:
        launch.stack()  # before a rebuild moves them
    return capture
