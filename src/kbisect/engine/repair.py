"""One patch for all the tests, on one device: searched for, cut down, and confirmed by a real rebuild."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kbisect.engine.core import Engine
from kbisect.engine.interfaces import Artifact, Capability
from kbisect.engine.judge import Judge, Kernels, left_in
from kbisect.engine.minimise import minimise
from kbisect.engine.search import Search, must_be_clean
from kbisect.engine.steps import Steps, kernels_of, only, patch_of, variant_of
from kbisect.model import Attempt, Cause, Finding, Hazard, Outcome, Patch, Report, Trial, definitions_of
from kbisect.support.errors import CannotRun, DoesNotCompile
from kbisect.support.tools import first_error

_BEYOND_PATCHES = (Cause.ARCH, Cause.ENVIRONMENT, Cause.OOM)


@dataclass(eq=False)
class Case:
    """One test, on its way through the engine."""

    judge: Judge
    opinion: Report | None = None  # the screening device's
    attempt: Attempt | None = None

    @property
    def finding(self) -> Finding:
        return self.judge.baseline

    @property
    def is_fixed(self) -> bool:
        return bool(self.attempt and self.attempt.is_fixed)

    @property
    def is_beyond_patches(self) -> bool:
        return self.finding.is_unjudged or any(each.cause in _BEYOND_PATCHES for each in self.finding.faults)

    @property
    def is_explained_by_opinion(self) -> bool:
        """Has the screening device found the cause of this very failure?"""
        ours, opinion, rate = self.finding.failure, self.opinion, self.finding.rate
        if not (ours and opinion and opinion.failure and opinion.diagnosis) or opinion.cause == Cause.UNKNOWN:
            return False
        # A cause with no hazard behind it would make every run fail.
        can_explain = bool(opinion.diagnosis.hazards) or not rate or rate.failed == rate.runs
        return can_explain and ours.identity == opinion.failure.identity


def repair(engine: Engine, base: Artifact, cases: Sequence[Case]) -> Patch | None:
    """Gives each case its attempt. Each starts from the patch that mended those before it."""
    screened = next((case.opinion.fix for case in cases if case.opinion and case.opinion.fix), None)
    steps = screened.steps if screened else ()
    any_fails = any(case.finding.failure for case in cases)
    for case in cases if engine.builder.can_rebuild else ():
        has_screened_fix = bool(case.opinion and case.opinion.fix)
        if has_screened_fix and not case.finding.failure:
            case.attempt = Attempt(steps, is_fixed=True, is_conclusive=False)
        elif _wants_search(engine, base, case, any_fails, bool(screened)):
            is_proven = has_screened_fix and case.is_explained_by_opinion
            case.attempt = Search(case.judge, base, steps, is_proven).run()
            steps = case.attempt.steps if case.is_fixed else steps
    if not any(case.is_fixed for case in cases):
        return None
    steps = _smallest(engine, base, cases, steps, len(screened.steps) if screened else 0)
    return _confirmed(engine, base, cases, steps, screened)


def _wants_search(engine: Engine, base: Artifact, case: Case, any_fails: bool, has_screened: bool) -> bool:
    finding, diagnosis = case.finding, case.finding.diagnosis
    is_settled = case.is_explained_by_opinion and case.opinion and not case.opinion.fix
    if not diagnosis or case.is_beyond_patches or is_settled:
        return False
    has_lead = any(each.cause.is_ordering for each in (*diagnosis.hazards, *finding.leads))
    if not finding.failure:
        return has_lead and not any_fails
    return has_lead or has_screened or bool(engine.rules.users_patches(base.sources))


def _passing(cases: Sequence[Case]) -> list[Case]:
    """Those that must pass with the patch."""
    return [case for case in cases if case.is_fixed or not (case.finding.failure or case.finding.is_unjudged)]


def _clean(cases: Sequence[Case], steps: Steps) -> Kernels:
    return kernels_of(steps).union(*(must_be_clean(case.finding) for case in cases if case.is_fixed))


def _smallest(engine: Engine, base: Artifact, cases: Sequence[Case], steps: Steps, screened: int) -> Steps:
    """The first `screened` steps have been through this on a device that sees more."""
    is_fine = engine.can(Capability.HAZARDS)  # otherwise nothing would show that a kernel is half mended
    groups: dict[object, list[int]] = {}
    for place, step in enumerate(steps):
        groups.setdefault(place if is_fine or not step.target else step.kernel, []).append(place)
    parts = list(groups.values())

    def is_needed(part: list[int]) -> bool:
        others = [step for place, step in enumerate(steps) if place not in part]
        is_alone = all(step.kernel != steps[part[0]].kernel for step in others)
        return part[0] < screened or (is_alone and any(steps[place].clears_failure for place in part))

    def suffices(kept: Sequence[list[int]]) -> bool | None:
        places = [place for part in kept for place in part]
        if (fewer := only(steps, places)) is None:
            return None
        witnesses = [step.witness for place, step in enumerate(steps) if place not in places]
        kernels = _clean(cases, fewer)
        try:
            artifact = engine.build(variant_of(base.variant, fewer))
            with engine.progress.step("Checking which steps of the patch are needed"):
                for witness in witnesses[-1:] if is_fine else ():  # one run, and the likeliest to refute it
                    run = engine.observe(artifact, witness.test, witness.conditions)
                    if run.failed or left_in(kernels, run.trace.faults):
                        return False
                surveys = (case.judge.survey(artifact) for case in _passing(cases))
                return all(
                    each.is_conclusive and not each.failed and not left_in(kernels, each.hazards)
                    for each in surveys
                )
        except DoesNotCompile:
            return None
        except CannotRun:
            return False

    kept = minimise(parts, suffices, [index for index, part in enumerate(parts) if is_needed(part)])
    return only(steps, [place for part in kept for place in part]) or steps


def _confirmed(
    engine: Engine, base: Artifact, cases: Sequence[Case], steps: Steps, screened: Patch | None
) -> Patch | None:
    """Has the project's own build make the patch, and runs every test that it bears on."""
    kernels, passing, device = kernels_of(steps), _passing(cases), engine.device.name
    # A test that still fails may launch another instance of a patched kernel.
    others = [case for case in cases if case not in passing and _shows_hazards_of(kernels, case.finding)]
    trial = Trial(steps[-1].candidate.patch, steps[-1].kernel, Outcome.FIXED, None, True, device)
    try:
        artifact = engine.build(variant_of(base.variant, steps), whole=True)
        surveys = [case.judge.survey(artifact) for case in (*passing, *others)]
        hazards = [each for survey in surveys for each in survey.hazards if each.definition in kernels]
        if failed := next((each.failed for each in surveys[: len(passing)] if each.failed), None):
            trial = replace(trial, outcome=Outcome.BROKE, why=failed)
        elif left := left_in(kernels, hazards):
            trial = replace(trial, outcome=Outcome.STILL_HAZARDOUS, why=left)
    except DoesNotCompile as error:
        trial = replace(trial, outcome=Outcome.BUILD_FAILED, why=first_error(str(error)))
    mended = [case.attempt for case in cases if case.attempt and case.is_fixed]
    for attempt in mended:
        _conclude(attempt, trial, steps)
    if trial.outcome != Outcome.FIXED:
        return None
    patch = patch_of(steps, base.sources.root)
    screened = screened if screened and screened.diff == patch.diff else None
    runs = [run for survey in surveys for run in survey.runs if engine.can(Capability.SCHEDULES)]
    is_proven = any(attempt.is_conclusive for attempt in mended)
    return replace(
        patch,
        confirmed_on=(*(screened.confirmed_on if screened else ()), *[device] * is_proven),
        schedules=screened.schedules
        if screened
        else tuple(dict.fromkeys(run.conditions.order for run in runs)),
        left=screened.left
        if screened
        else tuple({each.definition: each for each in hazards if each.launches}.values()),
    )


def _shows_hazards_of(kernels: Kernels, finding: Finding) -> bool:
    return any(
        kernel in kernels
        for run in finding.runs
        if run.trace.faults
        for kernel in definitions_of(run.trace.launches)
    )


def _conclude(attempt: Attempt, final: Trial, steps: Steps) -> None:
    """The search's last trial stands or falls with the confirmation."""
    last = attempt.trials[-1] if attempt.trials else None
    if final.outcome == Outcome.FIXED:
        attempt.trials[-1:] = [replace(last, rebuilt=True)] if last else []
        return
    attempt.is_fixed = False
    attempt.trials[-1:] = [replace(final, patch=last.patch, kernel=last.kernel) if last else final]
    if isinstance(final.why, Hazard):
        attempt.passing, attempt.left = steps, final.why
