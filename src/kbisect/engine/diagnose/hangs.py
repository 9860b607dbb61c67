"""A kernel, or the host, that never ends."""

from dataclasses import replace

from kbisect.engine.diagnose.experiments import Lab
from kbisect.engine.diagnose.suspects import blaming
from kbisect.model import Basis, Cause, Diagnosis, Effect, Failure


def hang(lab: Lab) -> Diagnosis | None:
    if not (stuck := lab.faults(Cause.HANG)):
        return stuck_host(lab.failure)
    kernel = stuck[0].definition
    if kernel and stuck[0].reach and (in_step := lab.in_order([kernel], "lockstep")).effect is Effect.MOVES:
        return blaming([replace(stuck[0], cause=Cause.RACE)], lab.reachable, in_step, Basis.MISSED_FLAG)
    divergent = [each for each in lab.faults(Cause.BARRIER) if each.definition == kernel]
    return blaming(divergent, lab.reachable, basis=Basis.DIVERGENT_HANG) or blaming(stuck, lab.reachable)


def stuck_host(failure: Failure) -> Diagnosis | None:
    place = next(iter(failure.stack), None)
    return Diagnosis(Cause.HANG, Basis.HOST_STUCK, place=place) if failure.kind == "hang" else None
