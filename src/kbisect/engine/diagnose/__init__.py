"""The cause of a failure. Each kind of cause is asked in turn, those that explain others first."""

from kbisect.engine.core import Engine
from kbisect.engine.diagnose import (
    hangs,
    host,
    launches,
    logic,
    memory,
    nans,
    ordering,
    passing,
    rounding,
    unaided,
)
from kbisect.engine.diagnose.experiments import Lab
from kbisect.engine.diagnose.origins import Origins, earliest
from kbisect.engine.interfaces import Artifact, Capability
from kbisect.model import Diagnosis, Finding

_CAUSES = (
    hangs.hang,
    memory.exhausted,
    launches.refused,
    host.crash,
    ordering.unordered,
    memory.out_of_bounds,
    host.failed_call,
    memory.unwritten,
    memory.left_out,
    nans.not_finite,
    nans.made_by_operator,
    logic.device_assert,
    launches.empty,
    logic.unplaced,
    host.host_code,
    rounding.roundoff,
)


def diagnose(engine: Engine, artifact: Artifact, finding: Finding, is_mid_repair: bool) -> Diagnosis | None:
    origins = Origins(engine, artifact, finding) if engine.can(Capability.EXPERIMENTS) else None
    if not finding.failure:
        return passing.overlooked(finding, origins)
    if not origins:
        return unaided.diagnosis(finding)
    lab = Lab(engine, artifact, finding, is_mid_repair)
    with engine.progress.step("Experimenting to find the cause"):
        diagnosis = next(filter(None, (cause(lab) for cause in _CAUSES)), None)
        return earliest(diagnosis, lab, origins) if diagnosis else logic.wrong_answer(lab)
