"""What can be wrong with a test that passes."""

from collections.abc import Sequence

from kbisect.engine.diagnose.numerics import unnoticed_nan
from kbisect.engine.diagnose.suspects import blaming
from kbisect.engine.interfaces import Artifact
from kbisect.model import Basis, Cause, Diagnosis, Finding, Observation


def unchecked(runs: Sequence[Observation], artifact: Artifact) -> Diagnosis | None:
    if why := runs[0].why_unchecked:
        return Diagnosis(Cause.UNCHECKED, Basis.UNCHECKED, detail=why)
    if not any(run.failed for run in runs) and artifact.has_dead_asserts(runs[0].test):
        return Diagnosis(Cause.UNCHECKED, Basis.DEAD_ASSERTS)
    return None


def latent(finding: Finding) -> Diagnosis | None:
    if faults := sorted(finding.faults, key=lambda each: each.cause != Cause.BARRIER):
        return blaming(faults, basis=Basis.LATENT)
    birth = unnoticed_nan(finding.runs[0].trace)
    return blaming([birth] if birth else [], basis=Basis.UNNOTICED_NAN)
