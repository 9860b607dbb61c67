"""Launches that CUDA refuses."""

from kbisect.engine.diagnose.experiments import Lab
from kbisect.engine.diagnose.suspects import blaming
from kbisect.model import Cause, Diagnosis


def refused(lab: Lab) -> Diagnosis | None:
    return _rejected(lab, is_empty=False) or (empty(lab) if lab.reports_cuda_error else None)


def empty(lab: Lab) -> Diagnosis | None:
    """A launch of no threads is often harmless, so it is asked late."""
    return _rejected(lab, is_empty=True)


def _rejected(lab: Lab, is_empty: bool) -> Diagnosis | None:
    near = [
        each
        for each in lab.faults(Cause.LAUNCH)
        if (0 in (*(launch := each.accesses[0].launch).grid, *launch.block)) == is_empty
        and (lab.reports_cuda_error or lab.is_from_failing_function(launch.stack()))
    ]
    return blaming(near, lab.reachable)
