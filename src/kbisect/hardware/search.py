"""Looks for a patch by retests on the GPU. Several bugs can share a failure, so patches pile up."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from kbisect.hardware.leads import Leads
from kbisect.hardware.observe import Observation, catch, earliest_failure
from kbisect.hardware.rates import Jury, Retest, tally
from kbisect.model import Candidate, Cause, Diagnosis, Failure, Hazard, Outcome, Trial
from kbisect.repair.library import Library
from kbisect.rig import Run
from kbisect.search.steps import (
    Step,
    by_hunk,
    edits_check,
    files_of,
    persists,
    step_for,
    users_candidate,
    without,
)
from kbisect.search.trials import order_of_work
from kbisect.support.errors import CannotRun, Obstacle
from kbisect.support.tools import first_error
from kbisect.workbench import Workbench
from kbisect.workspace.builds.side_ptx import DoesNotCompile

CANDIDATES_PER_HAZARD = 4
MAX_TRIALS = 40


@dataclass
class Result:
    steps: list[Step]
    passed: Retest[Run] | None = None  # the retest of those steps, if the test never failed in it
    trials: list[Trial] = field(default_factory=list)
    mended: list[Hazard] = field(default_factory=list)
    left: list[Hazard] = field(default_factory=list)  # in the patched kernels
    later: list[Failure] = field(default_factory=list)
    obstacle: Diagnosis | None = None


class GpuSearch:
    def __init__(
        self, bench: Workbench, library: Library, leads: Leads, seen: Observation, steps: Sequence[Step]
    ) -> None:
        """`steps` are the CPU device's, or those for other tests. They are kept."""
        assert seen.capture
        self._bench, self._library, self._leads, self._seen = bench, library, leads, seen
        self._given, self._result = len(steps), Result(list(steps))
        self._jury = Jury[Run](tally(seen.runs), bench.settings.confidence, bench.settings.runs)
        self._witness, self._failure = earliest_failure(seen.runs), seen.failure
        self._reach = max(run.trace.reach for run in seen.runs if run.failed)
        self._suspects = leads.suspects(seen.capture)
        self._tried: set[object] = set()

    def run(self, hazards: Sequence[Hazard]) -> Result:
        """`hazards` are the leads in the unpatched tree."""
        result = self._result
        try:
            if result.steps:
                self._record(result.steps[-1].candidate, *self._retest(result.steps))
                hazards = [] if result.passed else self._hazards()
            if not result.passed:
                self._try_diffs()
            if not result.passed:
                self._follow([each for each in hazards if each.cause.is_ordering])
            if result.passed and result.passed.is_conclusive:
                self._trim()
        except Obstacle as obstacle:
            result.obstacle, result.passed = obstacle.diagnosis, None
        return result

    def _try_diffs(self) -> None:
        bench, result = self._bench, self._result
        for path in self._library.diffs:
            bench.show(files_of(result.steps))
            candidate = users_candidate(path, result.steps, bench)
            step = step_for(candidate, result.steps, bench.tree, self._witness)
            if candidate.problem or edits_check(step, self._failure):
                self._record(
                    candidate,
                    Outcome.DID_NOT_APPLY,
                    candidate.problem or "it changes the failing check, which is no fix",
                )
                continue
            self._record(candidate, *self._retest([*result.steps, step]))
            if result.passed:
                result.steps += by_hunk(step)
                return

    def _follow(self, hazards: list[Hazard]) -> None:
        """A kernel is retested once it shows no more hazards."""
        result = self._result
        while not result.passed and len(result.trials) < MAX_TRIALS:
            if not (fresh := next(self._candidates(hazards), None)):
                return
            candidate, target = fresh
            steps = [
                *result.steps,
                step := step_for(candidate, result.steps, self._bench.tree, self._witness),
            ]
            if problem := self._build(steps):
                self._record(candidate, Outcome.BUILD_FAILED, problem)
                continue
            after = self._hazards()
            own = [each for each in after if each.kernel_name == target.kernel_name]
            if any(each.cause == Cause.BARRIER for each in own) and not any(
                each.cause == Cause.BARRIER for each in hazards
            ):
                self._record(candidate, Outcome.BROKE, "it brings a divergent barrier")
                continue
            if target.kind != "pattern" and persists(target, own, step):
                self._record(candidate, Outcome.STILL_HAZARDOUS, "compute-sanitizer still reports the hazard")
                continue
            if any(self._proposals(steps, own)):
                self._record(candidate, Outcome.STILL_HAZARDOUS, "one hazard is gone; kept for the next")
            else:
                self._record(candidate, *self._retest(steps))
            if (outcome := result.trials[-1].outcome) != Outcome.BROKE:
                result.steps, hazards = steps, self._hazards() if outcome == Outcome.PROGRESSED else after
                result.mended.append(target)
                result.left = after

    def _candidates(self, hazards: list[Hazard]) -> Iterator[tuple[Candidate, Hazard]]:
        for candidate, target in self._proposals(self._result.steps, hazards):
            self._tried.add(self._key(self._result.steps, candidate))
            yield candidate, target

    def _proposals(self, steps: Sequence[Step], hazards: list[Hazard]) -> Iterator[tuple[Candidate, Hazard]]:
        bench = self._bench
        bench.show(files_of(steps))
        for kernel in dict.fromkeys(each.kernel_name for each in hazards):
            own = [each for each in hazards if each.kernel_name == kernel]
            for target in sorted(order_of_work(own), key=lambda each: each.kind == "pattern"):
                candidates = self._library.candidates(target, own, bench.texts())
                for candidate in candidates[:CANDIDATES_PER_HAZARD]:
                    if self._key(steps, candidate) not in self._tried:
                        yield candidate, target

    def _key(self, steps: Sequence[Step], candidate: Candidate) -> object:
        return frozenset({**files_of(steps), **candidate.files}.items())

    def _hazards(self) -> list[Hazard]:
        return self._leads.of(self._seen.test, self._suspects)

    def _build(self, steps: Sequence[Step]) -> str | None:
        try:
            self._bench.rebuild(files_of(steps))
        except DoesNotCompile as error:
            return first_error(str(error))
        return None

    def _verdict(self) -> Retest[Run]:
        with self._bench.progress.step(f"Retesting {self._seen.test.name} on the GPU"):
            return self._jury.retest(partial(self._bench.gpu.repeat, self._seen.test, self._seen.conditions))

    def _retest(self, steps: Sequence[Step]) -> tuple[Outcome, str]:
        if problem := self._build(steps):
            return Outcome.BUILD_FAILED, problem
        retest = self._verdict()
        if not (run := retest.failure):
            self._result.passed = retest
            counts = f"failed {tally(self._seen.runs)} before, {retest.tally} after"
            return (
                (Outcome.FIXED, counts)
                if retest.is_conclusive
                else (Outcome.INCONCLUSIVE, f"{counts}, which may be luck")
            )
        if run.status is None and self._witness.status is not None:
            return Outcome.BROKE, "the test now runs out of time"
        if run.trace.reach < self._witness.trace.reach:
            return Outcome.BROKE, "the test now fails earlier"
        if run.trace.reach > self._reach and (later := self._later_failure(run, retest)):
            return (
                Outcome.PROGRESSED,
                f"the test now gets as far as {later.frame.place if later.frame else 'another failure'}",
            )
        return Outcome.NO_CHANGE, f"it fails again, in run {retest.tally.runs}"

    def _later_failure(self, run: Run, retest: Retest[Run]) -> Failure | None:
        with suppress(CannotRun):
            capture = catch(self._bench, run, run.conditions, retest.tally)
            if capture.failure and self._failure and capture.failure.identity != self._failure.identity:
                self._failure, self._reach, self._suspects = (
                    capture.failure,
                    run.trace.reach,
                    self._leads.suspects(capture),
                )
                self._result.later.append(capture.failure)
                return capture.failure
        return None

    def _trim(self) -> None:
        """Takes out each kernel's steps, or each hunk of a diff. The last kernel is known to be needed."""
        result = self._result
        steps = result.steps
        groups = [step.candidate.kernel or index for index, step in enumerate(steps)]
        own = list(dict.fromkeys(groups[self._given :]))
        dropped: set[object] = set()
        for group in own if len(own) > 1 else ():
            if group == steps[-1].candidate.kernel:
                continue
            fewer: list[Step] | None = steps
            for index in reversed(range(self._given, len(steps))):
                if fewer and groups[index] in {group, *dropped}:
                    fewer = without(fewer, index)
            if (
                fewer
                and not self._build(fewer)
                and not (retest := self._verdict()).failure
                and retest.is_conclusive
            ):
                result.steps, result.passed = fewer, retest
                dropped.add(group)

    def _record(self, candidate: Candidate, outcome: Outcome, detail: str) -> None:
        trial = Trial(
            candidate.patch, candidate.kernel, outcome, detail, outcome != Outcome.DID_NOT_APPLY, "gpu"
        )
        self._result.trials.append(trial)
        self._bench.progress.say(f"  {trial.title} on the GPU: {outcome}")
