"""The cause of a failure. Each kind of cause is asked in turn, those that explain others first."""

from kbisect.engine.core import Engine
from kbisect.engine.diagnose import hangs, host, launches, logic, memory, numerics, ordering, passing, unaided
from kbisect.engine.diagnose.experiments import Lab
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
    numerics.not_finite,
    logic.device_assert,
    launches.empty,
    logic.unplaced,
    host.host_code,
    numerics.roundoff,
)


def diagnose(engine: Engine, artifact: Artifact, finding: Finding, is_mid_repair: bool) -> Diagnosis | None:
    if not finding.failure:
        return passing.latent(finding)
    if not engine.can(Capability.EXPERIMENTS):
        return unaided.diagnosis(finding)
    lab = Lab(engine, artifact, finding, is_mid_repair)
    with engine.progress.step("Experimenting to find the cause"):
        return next(filter(None, (cause(lab) for cause in _CAUSES)), None) or logic.wrong_answer(lab)
