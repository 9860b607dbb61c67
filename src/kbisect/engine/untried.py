"""Why no patch was tried, so that nobody takes that for patches that failed."""

from collections.abc import Sequence

from kbisect.engine.core import Engine
from kbisect.engine.interfaces import Artifact
from kbisect.engine.targets import mendable
from kbisect.model import (
    DIFF_SUFFIXES,
    Basis,
    Cause,
    Diagnosis,
    Hazard,
    Kind,
    Overrun,
    Refusal,
    Report,
    Untried,
)


def why_untried(
    engine: Engine, base: Artifact, report: Report, any_fails: bool
) -> tuple[Untried | Refusal | Overrun, ...]:
    if report.fix or not (diagnosis := report.diagnosis):
        return ()
    leads = report.hazards if diagnosis.basis == Basis.LEADS else diagnosis.hazards
    if not (hazards := mendable(engine, base, leads, fails=bool(report.failure))):
        return tuple(
            Overrun(each, numbers)
            for each in leads[:1]
            if each.kind == Kind.OUT_OF_BOUNDS and (numbers := engine.rules.numbers_of(each, base.sources))
        )
    refusals = _refusals(engine, base, diagnosis, hazards)
    if not engine.builder.can_rebuild:
        return (Untried.NO_BUILD, *refusals)
    if refusals or any(not each.patch.lower().endswith(DIFF_SUFFIXES) for each in report.trials):
        return tuple(refusals)
    return (Untried.FAILURES_FIRST if any_fails and not report.failure else Untried.NO_RULE,)


def _refusals(
    engine: Engine, base: Artifact, diagnosis: Diagnosis, hazards: Sequence[Hazard]
) -> list[Refusal]:
    files = [file for hazard in hazards for file in _files_of(engine, base, hazard)]
    if diagnosis.cause != Cause.STREAM:  # the kernels behind later failures are among these
        files += [each.kernel.file for each in diagnosis.suspects]
    known = list(dict.fromkeys(filter(None, files)))
    # Nearly every hazard passes through the toolkit's headers, which matter only if there is nothing else.
    own = [file for file in known if not base.toolkit.is_system_file(file)] or known[-1:]
    return list({each.file.resolve(): each for each in map(base.sources.refusal, own) if each}.values())


def _files_of(engine: Engine, base: Artifact, hazard: Hazard) -> list[str | None]:
    """Where a rule would edit: for streams the host's code, otherwise the accesses and their macros."""
    if hazard.cause == Cause.STREAM:
        stacks = (hazard.host_stack, *(access.launch.stack() for access in hazard.accesses))
        callers = (
            [each.file for each in stack if not base.toolkit.is_system_file(each.file)] for stack in stacks
        )
        return [file for files in callers for file in files[:1]]
    frames = (hazard.frame, *(frame for access in hazard.accesses for frame in access.frames))
    return [*(frame.file for frame in frames if frame), *engine.rules.files_behind(hazard, base.sources)]
