"""Memory that runs out, is overrun, or is read before it is written."""

from kbisect.engine.diagnose.experiments import Lab
from kbisect.engine.diagnose.origins import is_fatal
from kbisect.engine.diagnose.suspects import blaming
from kbisect.model import ZEROS, Basis, Cause, Diagnosis, Effect, Varied

_OUT_OF_MEMORY = 2


def exhausted(lab: Lab) -> Diagnosis | None:
    if "bad_alloc" in lab.failure.message or lab.failure.signal == "SIGKILL":
        return Diagnosis(Cause.OOM, Basis.HOST_MEMORY)
    failed = [each for each in lab.trace.errors if each.code == _OUT_OF_MEMORY]
    matters = lab.reports_cuda_error or lab.faults(Cause.MEMORY) or len(lab.trace.errors) > len(failed)
    return Diagnosis(Cause.OOM, Basis.FAILED_CALL, detail=failed[0]) if failed and matters else None


def out_of_bounds(lab: Lab) -> Diagnosis | None:
    hazards = lab.faults(Cause.MEMORY)
    if hazards and not lab.reports_cuda_error:
        # A stray write can land anywhere, so it need not be on the way to the check.
        reachable, feeding = ({each.number for each in some} for some in (lab.reachable, lab.feeding))
        hazards = [
            each
            for each in hazards
            if is_fatal(each) or each.launches & (reachable if each.accesses[0].action != "read" else feeding)
        ]
    return blaming(hazards, lab.reachable)


def unwritten(lab: Lab) -> Diagnosis | None:
    reachable = {launch.number for launch in lab.reachable}
    if not (hazards := [each for each in lab.faults(Cause.UNINITIALIZED) if each.launches & reachable]):
        return None
    seeds = (lab.control.conditions.fill_seed + 1, ZEROS) if lab.is_repeatable else ()
    experiments = (lab.vary_data(Varied.FRESH_MEMORY, fill_seed=seed) for seed in seeds)
    telling = next((each for each in experiments if each.effect is not Effect.NONE), None)
    if seeds and not telling:
        return None
    feeding = {launch.number for launch in lab.feeding}
    return blaming(sorted(hazards, key=lambda each: not each.launches & feeding), lab.reachable, telling)
