"""Follows one failure through versions of the project, building each only as it is needed."""

import json
import time
from collections.abc import Callable
from dataclasses import replace

from kbisect.code.symbols import plain_name
from kbisect.commands.bisect.notebook import Notebook, Target
from kbisect.engine.belief import Evidence
from kbisect.engine.core import Engine
from kbisect.engine.diagnose.passing import unchecked
from kbisect.engine.interfaces import Artifact
from kbisect.engine.investigate import investigate
from kbisect.engine.observe import with_rare_failure
from kbisect.engine.statistics import attempts_to_see
from kbisect.model import Basis, Conditions, Finding, Observation, Report, Tally, identity_of
from kbisect.report.diagnoses import told
from kbisect.report.document import dumps, reports_document
from kbisect.support.errors import CannotJudge, CannotRun, DoesNotCompile
from kbisect.support.tools import NeverEnds, first_error
from kbisect.workspace.git.stores import Absent

_FIRST_LOOKS = 5  # at the failing end, for an idea of the rate
_MOST_PATIENCE = 10


class Follower:
    def __init__(
        self,
        engine: Engine,
        notebook: Notebook,
        build: Callable[[str], Artifact],
        title: Callable[[str], str],
    ) -> None:
        self._engine, self.notebook, self._build, self._title = engine, notebook, build, title
        self._say = engine.progress.say
        self.built: str | None = None
        self._artifact: Artifact | None = None
        self._build_seconds = self._run_seconds = 1.0

    def patience(self) -> int:
        return max(1, min(_MOST_PATIENCE, round(self._build_seconds / self._run_seconds)))

    def take_target(self, version: str) -> bool:
        """False if the test does not fail there."""
        try:
            artifact = self._artifact_of(version)
        except DoesNotCompile as error:
            raise CannotJudge(f"{self._title(version)} does not build: {first_error(str(error))}") from None
        [report] = investigate(self._engine, artifact, artifact.tests, repairs=False)
        if report.diagnosis and report.diagnosis.basis == Basis.MACHINE:
            raise CannotJudge(" ".join(told(report.diagnosis, report)))
        finding = report.finding
        if not finding.rate and not (finding.failure and finding.failure.frame):
            finding = with_rare_failure(self._engine, artifact, finding)
            report = replace(report, finding=finding, diagnosis=finding.diagnosis)
        if not finding.failure or not (diagnosis := report.diagnosis):
            return False
        functions = [each.kernel.name for each in diagnosis.suspects]
        accesses = (access for hazard in diagnosis.hazards for access in hazard.accesses)
        functions += [plain_name(frame.function) for access in accesses for frame in access.frames]
        self.notebook.target = Target(
            list(finding.failure.identity),
            finding.conditions.schedule,
            finding.conditions.seed,
            finding.conditions.blocking,
            list(dict.fromkeys(functions)),
            json.loads(dumps(reports_document([report], is_suite=False))),
        )
        rate = finding.rate or Tally(1, 1)
        self.notebook.evidence[version] = Evidence(rate.runs - rate.failed, rate.failed)
        for _ in range(_FIRST_LOOKS - rate.runs):
            self.run(version)
        self.notebook.save()
        return True

    def run(self, version: str) -> None:
        evidence = self.notebook.evidence[version]
        was = evidence.passes, evidence.failures
        try:
            why = self._judge(self._artifact_of(version), evidence)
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

    def _artifact_of(self, version: str) -> Artifact:
        if version != self.built or not self._artifact:
            self._say(self._title(version))
            self.built, self._artifact, start = version, None, time.monotonic()
            self.notebook.builds += 1
            self._artifact = self._build(version)
            self._build_seconds = time.monotonic() - start
        return self._artifact

    def _judge(self, artifact: Artifact, evidence: Evidence) -> str | None:
        """Says why, if the version cannot be judged."""
        engine, target, [test] = self._engine, self.notebook.target, artifact.tests
        assert target
        with engine.progress.step(f"Running {test.name}"):
            run = engine.observe(
                artifact, test, Conditions(target.schedule, target.seed, blocking=target.blocking)
            )
        self._run_seconds = max(run.seconds, 0.01)
        if diagnosis := unchecked([run], artifact):
            return told(diagnosis, Report(Finding(test), engine.device.name, diagnosis))[0]
        if run.failed and not evidence.failures and (why := self._why_another(artifact, run, target)):
            return why
        evidence.failures += run.failed
        evidence.passes += not run.failed
        return None

    def _why_another(self, artifact: Artifact, run: Observation, target: Target) -> str | None:
        failing = [each for each in self.notebook.evidence.values() if each.failures]
        rate = Tally(
            sum(each.failures for each in failing), sum(each.failures + each.passes for each in failing)
        )
        options = [] if rate.failed == rate.runs else [run.conditions]
        failure = self._engine.capture(artifact, run, options, attempts_to_see(rate)).failure
        assert failure
        if failure.identity[: len(target.identity)] == identity_of(target.identity):
            return None
        return f"it fails in another way: {failure.expression or failure.message}"[:200]
