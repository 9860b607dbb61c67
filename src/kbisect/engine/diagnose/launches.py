"""Launches that CUDA refuses."""

from kbisect.engine.diagnose.experiments import Lab
from kbisect.engine.diagnose.suspects import blaming
from kbisect.model import Cause, Diagnosis, Hazard


def refused(lab: Lab) -> Diagnosis | None:
    return _rejected(lab, empty_ones=False) or (empty(lab) if lab.reports_cuda_error else None)


def empty(lab: Lab) -> Diagnosis | None:
    """A launch of no threads is often harmless, so it is asked late."""
    return _rejected(lab, empty_ones=True)


def is_empty(hazard: Hazard) -> bool:
    return hazard.cause == Cause.LAUNCH and 0 in (*(launch := hazard.accesses[0].launch).grid, *launch.block)


def _rejected(lab: Lab, empty_ones: bool) -> Diagnosis | None:
    near = [
        each
        for each in lab.faults(Cause.LAUNCH)
        if is_empty(each) == empty_ones
        and (lab.reports_cuda_error or lab.is_from_failing_function(each.accesses[0].launch.stack()))
    ]
    return blaming(near, lab.reachable)
