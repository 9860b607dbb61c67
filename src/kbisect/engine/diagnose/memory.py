"""Memory that runs out, is overrun, or is read before it is written."""

from collections.abc import Sequence
from dataclasses import replace

from kbisect.engine.diagnose.experiments import Lab
from kbisect.engine.diagnose.origins import is_fatal
from kbisect.engine.diagnose.suspects import blaming
from kbisect.model import ZEROS, Basis, Cause, Diagnosis, Effect, Experiment, Frame, Hazard, Kind, Varied
from kbisect.support.ranges import AddressSet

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
            if is_fatal(each) or each.launches & (feeding if _only_reads(each) else reachable)
        ]
    return blaming(hazards, lab.reachable)


def _only_reads(hazard: Hazard) -> bool:
    """An index that wraps may end its launch, which then feeds nothing."""
    return hazard.accesses[0].action == "read" and hazard.kind != Kind.INDEX_OVERFLOW


def unwritten(lab: Lab) -> Diagnosis | None:
    reachable = {launch.number for launch in lab.reachable}
    hazards = [each for each in lab.faults(Cause.UNINITIALIZED) if each.launches & reachable]
    copies = [each for each in lab.trace.hazards if each.kind == Kind.COPIED_UNWRITTEN]
    if hazards:
        hazards = [each for each in copies if _hands_on(each, hazards, lab)] + hazards
    elif copies and lab.is_repeatable:  # a copy is no fault, so only an experiment can blame it
        hazards = [each for each in copies if any(one.number in each.launches for one in lab.feeding)]
    if not hazards:
        return None
    telling = _other_junk(lab) if lab.is_repeatable else None
    if lab.is_repeatable and not telling:
        return None
    if telling and telling.changes_data and lab.is_sighted and all(each.harmless for each in hazards):
        return None  # the junk lies beside what the check shows
    feeding = {launch.number for launch in lab.feeding}
    return blaming(sorted(hazards, key=lambda each: not each.launches & feeding), lab.reachable, telling)


def _hands_on(copy: Hazard, reads: Sequence[Hazard], lab: Lab) -> bool:
    """Did it put the junk where a later launch reads it?"""
    return any(
        start <= (read.address or 0) < end
        for launch in lab.reachable
        if launch.number in copy.launches
        for start, end in launch.writes
        for read in reads
        if read.space == "global" and launch.number < min(read.launches)
    )


def left_out(lab: Lab) -> Diagnosis | None:
    """Part of an output that its kernel never wrote, and that the check takes in."""
    reads = [each for each in lab.trace.hazards if each.kind == Kind.LEFT_UNWRITTEN]
    if not reads or not lab.is_repeatable:
        return None
    checked = AddressSet()
    for launch in lab.feeding:
        checked.add(launch.reads)
    reads = [each for each in reads if each.address and checked.overlaps(((each.address, each.address + 1),))]
    if on_device := [each for each in reads if each.accesses[0].launch.kind != "download"]:
        reads, telling = on_device, _other_junk(lab)
    else:
        telling = _mended_by_zeros(lab) if reads else None
    if not telling:
        return None
    hazards = sorted((_of_last_writer(each, lab) for each in reads), key=lambda each: not each.kernel)
    return blaming(hazards, lab.reachable, telling)


def _of_last_writer(read: Hazard, lab: Lab) -> Hazard:
    assert read.facts.region and read.facts.region.size and read.address
    start, reader = read.address - read.facts.region.offset, read.accesses[0].launch
    allocation = AddressSet()
    allocation.add(((start, start + read.facts.region.size),))
    earlier = (each for each in reversed(lab.trace.launches) if each.number < reader.number and each.kernel)
    writer = next((each for each in earlier if allocation.overlaps(each.writes)), None)
    if not writer or not (kernel := writer.kernel):
        return replace(read, harmless=False)
    frame = Frame(kernel.name, kernel.file, kernel.line)
    return replace(read, kernel=kernel, frame=frame, launches=read.launches | {writer.number}, harmless=False)


def _mended_by_zeros(lab: Lab) -> Experiment | None:
    """If the test wants other values there, the fault is in the kernel's indices, and in no fill."""
    experiment = lab.vary(Varied.FRESH_MEMORY, fill_seed=ZEROS)
    return experiment if experiment.passes else None


def _other_junk(lab: Lab) -> Experiment | None:
    """The experiment that shows the check to depend on what fresh memory holds."""
    seeds = (lab.control.conditions.fill_seed + 1, ZEROS)
    experiments = (lab.vary_data(Varied.FRESH_MEMORY, fill_seed=seed) for seed in seeds)
    return next((each for each in experiments if each.effect is not Effect.NONE), None)
