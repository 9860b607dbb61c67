"""Finds the races behind a test's next failures, so that one compilation mends them all.

Lock-step hides a race within a warp, so it can stand in for a kernel's patch. A kernel needs a real one if
the test fails while all the others run in lock-step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from kbisect.engine.diagnose.dataflow import in_failing_function
from kbisect.engine.diagnose.experiments import time_for
from kbisect.engine.diagnose.suspects import blaming
from kbisect.engine.interfaces import Artifact
from kbisect.engine.judge import Judge, left_in
from kbisect.engine.steps import Steps, kernels_of, only, order_of_work, step_for, variant_of
from kbisect.model import Capture, Cause, Conditions, Definition, Finding, Hazard, Observation, definitions_of

_MOST_KERNELS = 32


@dataclass(frozen=True)
class Batch:
    steps: Steps
    artifact: Artifact  # with them, in which one run showed their kernels clean
    later: Sequence[Finding]  # the failures that they are for, behind the first


@dataclass(frozen=True)
class _Need:
    hazards: Sequence[Hazard]  # of one kernel
    witness: Observation  # shows them
    finding: Finding  # of the failure that they bring about

    @property
    def kernel(self) -> Definition | None:
        return self.hazards[0].definition

    @property
    def failure(self) -> object:
        return self.finding.failure and self.finding.failure.identity


class Sweeper:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._engine = judge, judge.engine
        self._stubborn: set[Definition | None] = set()  # their first candidate does not mend them
        self._is_spent = False

    def batch(
        self, artifact: Artifact, finding: Finding, run: Observation, targets: Sequence[Hazard]
    ) -> Batch | None:
        """The first candidates for two or more kernels, from that of the first target on."""
        kernel = targets[0].definition if targets and targets[0].cause == Cause.RACE else None
        if not kernel or kernel in self._stubborn or self._is_spent:
            return None
        others = list(self._needs_behind(artifact, finding, kernel))
        if not others:
            self._is_spent = True
            return None
        first = _Need([each for each in targets if each.definition == kernel], run, finding)
        steps = self._stacked(artifact, [first, *others])
        if steps and any(each.failure == first.failure for each in others):  # which may clear it alone
            steps = (replace(steps[0], clears_failure=False), *steps[1:])
        while len(steps) > 1:
            patched = self._engine.build(variant_of(artifact.variant, steps))
            if (sound := self._shown_clean(patched, steps, run.conditions)) == len(steps):
                mended = (each for each in others if each.kernel in kernels_of(steps))
                later = {each.failure: each.finding for each in mended if each.failure != first.failure}
                return Batch(steps, patched, list(later.values()))
            steps = steps[:sound]
        return None

    def _shown_clean(self, patched: Artifact, steps: Steps, conditions: Conditions) -> int:
        """So many of the steps' kernels, from the first on."""
        trace = self._judge.retest(patched, conditions).run.trace
        self._stubborn |= {step.kernel for step in steps if left_in(step.kernels, trace.faults)}
        clean = set(definitions_of(trace.launches)) - self._stubborn
        return next((place for place, step in enumerate(steps) if step.kernel not in clean), len(steps))

    def _stacked(self, artifact: Artifact, needs: Sequence[_Need]) -> Steps:
        steps: Steps = ()
        taken: set[object] = set()
        for need in takewhile(lambda each: each.kernel not in self._stubborn, needs):
            target = order_of_work(need.hazards)[0]
            if taken & (places := {access.place for access in target.accesses}):
                continue  # in a helper that an earlier step mends
            taken |= places
            candidates = self._engine.rules.candidates(target, need.hazards, artifact.sources)
            candidate = next((each for each in candidates if not each.is_guess), None)
            if not candidate or candidate.problem:
                break
            step = replace(step_for(candidate, artifact.sources, need.witness, target), clears_failure=True)
            if not (longer := only((*steps, step), range(len(steps) + 1))):
                break
            steps = longer
        return steps

    def _needs_behind(self, artifact: Artifact, finding: Finding, first: Definition) -> Iterator[_Need]:
        """In the order of their launches."""
        with self._engine.progress.step("Looking for the races behind this one"):
            survey = self._judge.retest(artifact, replace(finding.conditions, schedule="lockstep")).run
            races = [each for each in survey.trace.faults if each.cause == Cause.RACE]
            kernels = list(dict.fromkeys([first, *filter(None, (each.definition for each in races))]))
            is_worth_it = survey.status is not None and len(kernels) > 1
            failures = self._each_alone(artifact, finding, survey, kernels) if is_worth_it else {}
        for kernel, caught in failures.items():
            own = [each for each in races if each.definition == kernel]
            yield _Need(own, survey, Finding(finding.test, (survey,), caught, blaming(own)))

    def _each_alone(
        self, artifact: Artifact, finding: Finding, survey: Observation, kernels: Sequence[Definition]
    ) -> dict[Definition, Capture]:
        """The failure that each kernel but the first brings about, as the only one out of lock-step."""
        engine, control, tried = self._engine, finding.capture, kernels[1:_MOST_KERNELS]
        assert control
        plan = replace(control.plan, seconds=time_for(survey.seconds))

        def but_for(kernel: Definition | None) -> Conditions:
            schedules = {each: "lockstep" for each in kernels if each != kernel}
            return replace(control.conditions, checking=False, kernel_schedules=schedules)

        def is_its_doing(caught: Capture) -> bool:
            """Does a check fail in a function that launches the kernel?"""
            failure, free = caught.failure, set(kernels) - caught.conditions.kernel_schedules.keys()
            if not failure or not failure.frame or failure.kind not in ("check", "exception"):
                return False
            return not free.isdisjoint(definitions_of(in_failing_function(caught.trace.launches, failure)))

        anyway = engine.catch(artifact, plan, but_for(None)).failure if survey.failed else None
        with engine.expecting_catches(
            artifact, plan, map(but_for, tried), lambda caught: not caught.failure or is_its_doing(caught)
        ):
            captures = {each: engine.catch(artifact, plan, but_for(each)) for each in tried}
        return {
            kernel: each
            for kernel, each in captures.items()
            if each.failure and is_its_doing(each) and each.failure.identity != (anyway and anyway.identity)
        }
