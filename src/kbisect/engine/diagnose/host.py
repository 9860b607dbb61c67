"""Failures for which no kernel is to blame."""

import re

from kbisect.engine.diagnose.experiments import Lab
from kbisect.model import Basis, Cause, Diagnosis


def crash(lab: Lab) -> Diagnosis | None:
    return _in_host_code(lab) if lab.failure.kind == "signal" and not lab.trace.faults else None


def failed_call(lab: Lab) -> Diagnosis | None:
    """One that the test reports, or a failed copy or fill that it ignores."""
    ignored = [
        each
        for each in lab.trace.errors
        if re.match("cu(da)?Mem(cpy|set)", each.call) and lab.is_from_failing_function(each.stack)
    ]
    errors = lab.trace.errors[-1:] if lab.reports_cuda_error else ignored
    return Diagnosis(Cause.HOST, Basis.FAILED_CALL, detail=errors[0]) if errors else None


def host_code(lab: Lab) -> Diagnosis | None:
    is_hosts = (
        lab.failure.kind in ("signal", "exception")
        or not any(launch.kernel for launch in lab.reachable)
        or lab.checked_downloads == []
    )
    return _in_host_code(lab) if is_hosts else None


def _in_host_code(lab: Lab) -> Diagnosis:
    return Diagnosis(Cause.HOST, Basis.HOST_CODE, place=next(iter(lab.failure.stack), None))
