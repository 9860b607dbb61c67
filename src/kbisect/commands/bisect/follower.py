"""Follows one failure through versions of the project, building each only as it is needed."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from kbisect.blame.unchecked import unchecked
from kbisect.code.symbols import plain_name
from kbisect.commands.bisect.notebook import Notebook, Target
from kbisect.device import Conditions
from kbisect.engine.belief import Evidence
from kbisect.hardware.rates import attempts_to_see, measure, tally
from kbisect.history.baseline import Baseline, take_baseline
from kbisect.model import Cause, Diagnosis, Tally, Verdict
from kbisect.repair.library import Library
from kbisect.report.document import dumps, reports_document
from kbisect.rig import Run
from kbisect.runner import Runner
from kbisect.support.errors import CannotJudge, CannotRun
from kbisect.support.tools import NeverEnds, first_error
from kbisect.workbench import Workbench
from kbisect.workspace.builds.side_ptx import DoesNotCompile
from kbisect.workspace.git.stores import Absent

_FIRST_LOOKS = 5  # at the failing end, for an idea of the rate
_MOST_PATIENCE = 10


class Follower:
    def __init__(
        self,
        notebook: Notebook,
        build: Callable[[str], Workbench],
        title: Callable[[str], str],
        say: Callable[[str], object],
    ) -> None:
        self.notebook, self._build, self._title, self._say = notebook, build, title, say
        self.built: str | None = None
        self._bench: Workbench | None = None
        self._build_seconds = self._run_seconds = 1.0

    def patience(self) -> int:
        return max(1, min(_MOST_PATIENCE, round(self._build_seconds / self._run_seconds)))

    def take_target(self, version: str, library: Library, folder: Path) -> bool:
        """False if the test does not fail there."""
        try:
            bench = self._bench_for(version)
        except DoesNotCompile as error:
            raise CannotJudge(f"{self._title(version)} does not build: {first_error(str(error))}") from None
        [test] = bench.tests
        baseline = take_baseline(bench, library, test, folder)
        if not bench.card and not (baseline.report.failure and baseline.report.failure.frame):
            baseline = _with_rare_failure(bench, baseline)
        if not (failure := baseline.report.failure):
            return False
        diagnosis, conditions = baseline.report.diagnosis, baseline.conditions
        functions = [each.kernel.name for each in diagnosis.suspects] if diagnosis else []
        accesses = (
            access for hazard in (diagnosis.hazards if diagnosis else ()) for access in hazard.accesses
        )
        functions += [plain_name(frame.function) for access in accesses for frame in access.frames]
        report = json.loads(dumps(reports_document([baseline.report], is_suite=False)))
        self.notebook.target = Target(
            list(failure.identity),
            conditions.schedule,
            conditions.seed,
            conditions.blocking,
            list(dict.fromkeys(functions)),
            report,
        )
        rate = baseline.rate or Tally(1, 1)
        self.notebook.evidence[version] = Evidence(rate.runs - rate.failed, rate.failed)
        for _ in range(_FIRST_LOOKS - rate.runs):
            self.run(version)
        self.notebook.save()
        return True

    def run(self, version: str) -> None:
        evidence = self.notebook.evidence[version]
        was = evidence.passes, evidence.failures
        try:
            why = self._judge(self._bench_for(version), evidence)
        except DoesNotCompile as error:
            why = f"it does not build: {first_error(str(error))}"
        except (CannotRun, Absent) as error:
            why = str(error)
        except NeverEnds as error:
            if any(was):  # it has been built before, so the machine is at fault
                raise
            why = str(error)
        if why and not any(was):
            evidence.why_skipped = why
            self._say(f"  skipped: {why}")
        elif why:
            evidence.passes += 1  # it has been judged before, and this was not the failure that is followed
        elif not any(was) or (evidence.failures and not was[1]):
            self._say("  fails" if evidence.failures else "  passes")
        self.notebook.save()

    def _bench_for(self, version: str) -> Workbench:
        if version != self.built or not self._bench:
            self._say(self._title(version))
            self.built, self._bench, start = version, None, time.monotonic()
            self.notebook.builds += 1
            self._bench = self._build(version)
            self._build_seconds = time.monotonic() - start
        return self._bench

    def _judge(self, bench: Workbench, evidence: Evidence) -> str | None:
        """Says why, if the version cannot be judged."""
        target = self.notebook.target
        assert target
        runner = bench.gpu if bench.card else bench.cpu
        with bench.progress.step(f"Running {bench.tests[0].name}"):
            run = runner.run(
                bench.tests[0], Conditions(target.schedule, target.seed, blocking=target.blocking)
            )
        self._run_seconds = max(run.seconds, 0.01)
        if diagnosis := unchecked([run], bench.recipes):
            return diagnosis.summary
        if run.failed and not evidence.failures and (why := self._why_another(bench, runner, run, target)):
            return why
        evidence.failures += run.failed
        evidence.passes += not run.failed
        return None

    def _why_another(self, bench: Workbench, runner: Runner, run: Run, target: Target) -> str | None:
        failing = [each for each in self.notebook.evidence.values() if each.failures]
        rate = Tally(
            sum(each.failures for each in failing), sum(each.failures + each.passes for each in failing)
        )
        with bench.progress.step("Catching the failure under gdb"):
            options = [] if rate.failed == rate.runs else [run.conditions]
            failure = runner.capture(run, options, attempts_to_see(rate)).failure
        assert failure
        if list(failure.identity) == target.identity:
            return None
        return f"it fails in another way: {failure.expression or failure.message}"[:200]


def _with_rare_failure(bench: Workbench, baseline: Baseline) -> Baseline:
    """A test can be flaky by itself, even on the CPU device."""
    runs = measure(partial(bench.cpu.repeat, baseline.test, baseline.conditions), bench.settings.runs)
    if not (rate := tally(runs)).failed:
        return baseline
    failure = bench.cpu.capture(
        next(run for run in runs if run.failed), attempts=attempts_to_see(rate)
    ).failure
    return replace(
        baseline,
        report=replace(
            baseline.report,
            failure=failure,
            verdict=Verdict.UNDIAGNOSED,
            diagnosis=Diagnosis(Cause.UNKNOWN, f"The test fails in {rate} runs."),
        ),
        rate=rate,
    )
