"""All that is known of one test on a GPU, and what follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass

from kbisect.hardware.leads import Leads
from kbisect.hardware.observe import Observation
from kbisect.hardware.rates import tally
from kbisect.hardware.search import Result
from kbisect.model import Cause, Diagnosis, Hazard, Launch, Report

_BEYOND_PATCHES = (Cause.ARCH, Cause.ENVIRONMENT, Cause.OOM)


@dataclass
class Case:
    seen: Observation
    leads: Leads
    suspects: Sequence[Launch] = ()
    hazards: Sequence[Hazard] = ()  # the leads in the unpatched tree
    opinion: Report | None = None  # the CPU device's
    why_no_opinion: str | None = None
    search: Result | None = None

    @property
    def launch_errors(self) -> Sequence[Hazard]:
        return self.seen.capture.trace.faults if self.seen.capture else ()

    @property
    def wants_opinion(self) -> bool:
        return not self.seen.obstacle and not any(
            each.cause in _BEYOND_PATCHES for each in self.launch_errors
        )

    @property
    def explanation(self) -> Diagnosis | None:
        """The CPU device's, if it is of the failure that the GPU shows."""
        ours, opinion = self.seen.failure, self.opinion
        if not (ours and opinion and opinion.failure and opinion.diagnosis) or opinion.cause == Cause.UNKNOWN:
            return None
        rate = tally(self.seen.runs)
        # A cause with no hazard behind it would make every run fail.
        can_explain = opinion.diagnosis.hazards or rate.failed == rate.runs
        return opinion.diagnosis if can_explain and ours.identity == opinion.failure.identity else None

    @property
    def wants_search(self) -> bool:
        """Not if the CPU device shows this failure and has found that no patch is right."""
        is_settled = self.explanation and self.opinion and not self.opinion.fix
        return bool(self.seen.failure and self.wants_opinion and not is_settled)

    @property
    def hazards_left(self) -> list[Hazard]:
        """What compute-sanitizer still reports in the patched kernels."""
        if not self.search:
            return []
        patched = {step.candidate.kernel for step in self.search.steps}
        return [each for each in self.search.left if each.kernel_name in patched and each.kind != "pattern"]

    @property
    def is_proven_on_gpu(self) -> bool:
        return bool(
            self.search and self.search.passed and self.search.passed.is_conclusive and not self.hazards_left
        )

    @property
    def is_fixed(self) -> bool:
        """The CPU device's proof stands if the GPU does not contradict it."""
        is_unopposed = bool(self.search.passed and self.explanation) if self.search else not self.seen.failure
        return self.is_proven_on_gpu or bool(is_unopposed and self.opinion and self.opinion.fix)
