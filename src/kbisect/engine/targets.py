"""The hazards that a patch is looked for."""

from collections.abc import Sequence

from kbisect.engine.core import Engine
from kbisect.engine.interfaces import Artifact, Capability
from kbisect.model import Access, Basis, Cause, Finding, Frame, Hazard, Kind, Launch

_MOST_LAUNCHES = 8
_MAY_BE_A_LAUNCHS = (Cause.LOGIC, Cause.UNINITIALIZED, Cause.NAN)


def mendable(engine: Engine, artifact: Artifact, hazards: Sequence[Hazard], fails: bool) -> list[Hazard]:
    """All those of order, and the others that a rule has a patch for."""

    def has_patch(hazard: Hazard) -> bool:
        found = engine.rules.candidates(hazard, hazards, artifact.sources)
        return any(fails or not each.is_guess for each in found)

    sees = engine.can(Capability.HAZARDS)
    return [each for each in dict.fromkeys(hazards) if each.cause.is_ordering or (sees and has_patch(each))]


def behind_failure(finding: Finding) -> list[Hazard]:
    """Those that are blamed, overruns that may be to blame too, and the launches that a rule may suspect."""
    if not (diagnosis := finding.diagnosis):
        return list(finding.leads)
    kernels = {each.definition for each in diagnosis.hazards}
    overruns = (
        each
        for each in finding.faults
        if each.cause == Cause.MEMORY and (each.definition in kernels or diagnosis.basis == Basis.NO_HAZARD)
    )
    work = finding.capture.trace.launches if finding.capture and diagnosis.cause in _MAY_BE_A_LAUNCHS else ()
    latest = {(each.work, each.stack): each for each in work if each.kernel}
    launches = sorted(latest.values(), key=lambda each: -each.number)[:_MOST_LAUNCHES]
    return [*diagnosis.hazards, *finding.leads, *overruns, *map(_wrong_result, launches)]


def _wrong_result(launch: Launch) -> Hazard:
    assert launch.kernel
    frame = Frame(launch.name, launch.kernel.file, launch.kernel.line)
    access = Access("sync", launch, (frame,), place=frame)
    return Hazard(Cause.LOGIC, Kind.WRONG_RESULT, launch.kernel, frame, (access,), frozenset([launch.number]))
