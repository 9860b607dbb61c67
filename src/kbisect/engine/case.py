"""One test, on its way through the engine."""

from dataclasses import dataclass

from kbisect.engine.judge import Judge
from kbisect.model import Attempt, Cause, Finding, Report

_BEYOND_PATCHES = (Cause.ARCH, Cause.ENVIRONMENT, Cause.OOM)


@dataclass(eq=False)
class Case:
    judge: Judge
    opinion: Report | None = None  # the screening device's
    screen: Judge | None = None
    attempt: Attempt | None = None

    @property
    def finding(self) -> Finding:
        return self.judge.baseline

    @property
    def is_fixed(self) -> bool:
        return bool(self.attempt and self.attempt.is_fixed)

    @property
    def must_pass(self) -> bool:
        """With the patch."""
        return self.is_fixed or not (self.finding.failure or self.finding.is_unjudged)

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
