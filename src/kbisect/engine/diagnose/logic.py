"""Wrong answers with no hazard behind them."""

from kbisect.engine.diagnose.experiments import Lab
from kbisect.engine.diagnose.numerics import rounding_evidence
from kbisect.engine.diagnose.suspects import blaming
from kbisect.model import Basis, Cause, Diagnosis, Evidence, Link, Suspect

_MAX_SUSPECTS = 4


def device_assert(lab: Lab) -> Diagnosis | None:
    return blaming(lab.faults(Cause.LOGIC), lab.reachable)


def unplaced(lab: Lab) -> Diagnosis | None:
    return None if lab.failure.frame else Diagnosis(Cause.UNKNOWN, Basis.NO_PLACE)


def wrong_answer(lab: Lab) -> Diagnosis:
    writers = list({each.work: each for each in lab.feeding if each.kernel and each.writes}.values())
    if not writers or not lab.is_repeatable:
        return Diagnosis(Cause.UNKNOWN, Basis.UNREPEATABLE if writers else Basis.NO_WRITER)
    latest = max(writers, key=lambda launch: launch.number)
    # A kernel without a file is a library's own, and the less likely to be wrong.
    writers.sort(key=lambda launch: (not (launch.kernel and launch.kernel.file), -launch.number))
    link = Link.LAST_WRITER if lab.checked_downloads else Link.LAST_BEFORE
    first: tuple[Evidence, ...] = (
        link if writers[0] is latest else Link.LAST_OF_USERS,
        *rounding_evidence(lab),
    )
    suspects = (
        Suspect(each.kernel, first if each is writers[0] else (Link.FEEDS,), each)
        for each in writers[:_MAX_SUSPECTS]
        if each.kernel
    )
    return Diagnosis(Cause.LOGIC, Basis.NO_HAZARD, tuple(suspects))
