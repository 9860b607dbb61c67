"""Tries candidates, one hazard at a time, until the test passes and the kernels they touched are clean."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from kbisect.examine import Finding, examine
from kbisect.model import Candidate, Cause, Failure, Hazard, Outcome, Trial
from kbisect.repair.library import Library
from kbisect.rig import Run
from kbisect.search.stage import Stage
from kbisect.search.steps import (
    Step,
    by_hunk,
    edits_check,
    files_of,
    left_in,
    persists,
    step_for,
    users_candidate,
)
from kbisect.support.errors import CannotRun
from kbisect.support.tools import first_error
from kbisect.workbench import Workbench
from kbisect.workspace.builds.side_ptx import DoesNotCompile

CANDIDATES_PER_HAZARD = 8
FRUITLESS_TRIALS = 30  # since the last failure was cleared
MAX_STEPS = 100


@dataclass
class Attempt:
    """The search for one test's patch."""

    steps: list[Step]  # the furthest that it got
    is_fixed: bool = False
    passing: list[Step] = field(default_factory=list)  # with these the test passes, though a hazard is left
    trials: list[Trial] = field(default_factory=list)
    later: list[Finding] = field(default_factory=list)
    dead_end: Finding | None = None


@dataclass(frozen=True)
class _State:
    steps: list[Step]
    finding: Finding  # the last full examination
    run: Run
    targets: Sequence[Hazard]


class Search:
    def __init__(
        self, bench: Workbench, library: Library, stage: Stage, first: Finding, steps: list[Step]
    ) -> None:
        self._bench, self._library, self._stage, self._first = bench, library, stage, first
        self._attempt = Attempt(steps)
        self._budget = FRUITLESS_TRIALS
        self._tried: set[tuple[object, ...]] = set()
        # A test that passes is mended by removing its hazards.
        self._must_be_clean = (
            set() if first.failure else {each.kernel_name for each in first.faults if each.cause.is_ordering}
        )

    def run(self) -> Attempt:
        attempt, finding = self._attempt, self._first
        if attempt.steps:
            self._stage.show(attempt.steps)
            finding = examine(self._bench, finding.test)
            if (
                finding.failure
                and self._first.failure
                and finding.failure.identity != self._first.failure.identity
            ):
                attempt.later.append(finding)
        state = self._state(attempt.steps, finding)
        attempt.dead_end = finding if attempt.steps and not state.targets else None
        attempt.is_fixed = self._is_done(state) or self._explore(state, with_diffs_first=True)
        return attempt

    def _state(self, steps: list[Step], finding: Finding) -> _State:
        if finding.failure and finding.diagnosis:
            targets = [each for each in finding.diagnosis.hazards if each.cause.is_ordering]
        else:
            targets = [
                each
                for each in finding.faults
                if each.cause.is_ordering and each.kernel_name in self._kernels(steps)
            ]
        run = next(
            (run for run in finding.runs if targets and targets[0] in run.trace.hazards), finding.decisive
        )
        return _State(steps, finding, run, targets)

    def _kernels(self, steps: Sequence[Step]) -> set[str | None]:
        return self._must_be_clean | {step.candidate.kernel for step in steps}

    def _is_done(self, state: _State) -> bool:
        finding = state.finding
        return (
            not finding.is_unjudged
            and not finding.failure
            and not left_in(self._kernels(state.steps), finding.faults)
        )

    def _explore(self, state: _State, with_diffs_first: bool = False) -> bool:
        """Depth first. A step that clears a failure is never taken back."""
        for candidate, target in self._candidates(state, with_diffs_first):
            if self._budget <= 0 or len(state.steps) >= MAX_STEPS:
                break
            self._budget -= 1
            trial, following = self._try(state, candidate, target)
            self._attempt.trials.append(trial)
            self._bench.progress.say(f"  {trial.title}: {trial.outcome}")
            if not following:
                continue
            if trial.outcome in (Outcome.FIXED, Outcome.PROGRESSED):
                self._attempt.steps, self._budget = following.steps, FRUITLESS_TRIALS
                self._attempt.later += [following.finding] if trial.outcome == Outcome.PROGRESSED else []
                return trial.outcome == Outcome.FIXED or self._explore(following)
            self._budget += target is not None
            committed = self._attempt.steps
            if self._explore(following) or self._attempt.steps is not committed:
                return self._attempt.trials[-1].outcome == Outcome.FIXED
            self._attempt.dead_end = self._attempt.dead_end or following.finding
        return False

    def _candidates(self, state: _State, with_diffs_first: bool) -> Iterator[tuple[Candidate, Hazard | None]]:
        if with_diffs_first or not state.targets:
            for path in self._library.diffs:
                failure = state.finding.failure
                if self._is_new(path, failure and failure.identity) and all(
                    step.candidate.patch != path.name for step in state.steps
                ):
                    self._stage.show_sources(state.steps)
                    yield users_candidate(path, state.steps, self._bench), None
        for target in order_of_work(state.targets)[:3]:
            self._stage.show_sources(state.steps)
            fresh = (
                each
                for each in self._library.candidates(target, state.targets, self._bench.texts())
                if self._is_new(*sorted({**files_of(state.steps), **each.files}.items()))
            )
            yield from ((candidate, target) for candidate in islice(fresh, CANDIDATES_PER_HAZARD))

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._tried
        self._tried.add(key)
        return is_new

    def _try(self, state: _State, candidate: Candidate, target: Hazard | None) -> tuple[Trial, _State | None]:
        """The trial, and the state to go on from if the candidate did some good."""
        trial = Trial(candidate.patch, candidate.kernel, Outcome.DID_NOT_APPLY, candidate.problem or "")
        if candidate.problem:
            return trial, None
        step = step_for(candidate, state.steps, self._bench.tree, state.run)
        if not target and edits_check(step, state.finding.failure):
            return replace(trial, detail="it changes the failing check, which is no fix"), None
        try:
            trial = replace(trial, rebuilt=self._stage.show([*state.steps, step]))
            with self._bench.progress.step(f"Retesting with {candidate.patch}"):
                run = self._bench.cpu.run(state.run.test, state.run.conditions)
            outcome, detail, following = self._judge(state, step, target, run)
        except DoesNotCompile as error:
            return replace(trial, outcome=Outcome.BUILD_FAILED, detail=first_error(str(error))), None
        except CannotRun as error:
            return replace(trial, outcome=Outcome.BROKE, detail=str(error)), None
        return replace(trial, outcome=outcome, detail=detail), following

    def _judge(
        self, state: _State, step: Step, target: Hazard | None, run: Run
    ) -> tuple[Outcome, str, _State | None]:
        before, faults = state.finding.failure, run.trace.faults
        if run.trace.account.does_not_compile and run.trace.account.failure:
            raise DoesNotCompile(run.trace.account.failure.message)
        if harm := _new_harm(state.run, run):
            return Outcome.BROKE, harm, None
        if target and persists(target, faults, step):
            return (
                (Outcome.NO_CHANGE if run.failed else Outcome.STILL_HAZARDOUS),
                "the hazard is still there",
                None,
            )
        own = [
            each for each in faults if each.cause.is_ordering and each.kernel_name == step.candidate.kernel
        ]
        if target and own:
            return (
                Outcome.STILL_HAZARDOUS,
                "one hazard is gone; kept for the next",
                _State([*state.steps, step], state.finding, run, own),
            )
        finding = examine(self._bench, run.test, run)
        is_cleared = before is not None and (
            not finding.failure or finding.failure.identity != before.identity
        )
        step = replace(step, clears_failure=is_cleared)
        following = self._state([*state.steps, *([step] if target else by_hunk(step))], finding)
        if finding.failure and not before:
            return Outcome.BROKE, "the test now fails", None
        if finding.failure:
            if is_cleared:
                return Outcome.PROGRESSED, f"the test now gets as far as {_place(finding.failure)}", following
            return (
                Outcome.NO_CHANGE,
                "its hazard is gone, but the same check fails" if target else "the same check fails",
                following if target else None,
            )
        if not target and (left := left_in({each.kernel_name for each in state.targets}, finding.faults)):
            return Outcome.STILL_HAZARDOUS, f"the test passes, but {left.kernel_name} keeps its hazard", None
        if self._is_done(following):
            return Outcome.FIXED, "", following
        left_over = left_in(self._kernels(following.steps), finding.faults)
        if self._first.failure and left_over:
            self._attempt.passing = following.steps
        return (
            Outcome.STILL_HAZARDOUS,
            f"the test passes, but: {left_over.summary}" if left_over else "the test checks nothing",
            following if following.targets else None,
        )


def order_of_work(targets: Sequence[Hazard]) -> list[Hazard]:
    """The first kernel's hazards, top to bottom, so that one barrier serves as many as it can."""
    own = [each for each in targets if each.kernel_name == targets[0].kernel_name]

    def extent(hazard: Hazard) -> tuple[bool, int, int]:
        lines = [access.frames[-1].line or 0 for access in hazard.accesses if access.frames] or [0]
        return hazard.cause != Cause.BARRIER, max(lines), -min(lines)

    distinct: dict[object, Hazard] = {}
    for each in own:
        places = frozenset(access.frames or access.launch.name for access in each.accesses)
        distinct.setdefault((each.cause, places, each.frame if each.kind == "pattern" else None), each)
    return sorted(distinct.values(), key=extent)


def _new_harm(before: Run, after: Run) -> str | None:
    known = {(each.cause, each.kernel_name) for each in before.trace.faults}
    launched = {launch.name for launch in before.trace.launches if launch.kernel}
    for hazard in after.trace.faults:
        if (
            hazard.cause in (Cause.BARRIER, Cause.HANG)
            and hazard.kernel_name in launched
            and (hazard.cause, hazard.kernel_name) not in known
        ):
            return hazard.summary
    if after.failed and launched - {launch.name for launch in after.trace.launches}:
        return "the test now fails earlier"
    return None


def _place(failure: Failure) -> str:
    return failure.frame.place if failure.frame else "another failure"
