"""Does a patch change a result that its hazard did not touch?

A hazard leaves the order of threads open, and the contents of unwritten memory. What comes out the same
however those fall is what the author meant. A rule's patch may change it only if the test fails otherwise.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kbisect.engine.interfaces import Artifact, Capability
from kbisect.engine.judge import Judge
from kbisect.engine.results import first_difference, have_same_input, printed_by, written_differently
from kbisect.engine.steps import Steps, is_sure, only, variant_of
from kbisect.model import Cause, ChangedResult, Conditions, Launch, Observation
from kbisect.model.snapshot import Snapshot
from kbisect.support.errors import CannotRun, DoesNotCompile


def changed_result(
    judge: Judge, base: Artifact, steps: Steps, patched: Artifact, runs: Sequence[Observation]
) -> ChangedResult | None:
    """`runs` are those of the patch, and they pass. Most patches cost no further run."""
    if not judge.engine.can(Capability.SCHEDULES):
        return None
    before = judge.baseline.runs
    # The user's own diff may change anything, and so may a step that another test fails without.
    free = [
        place
        for place, step in enumerate(steps)
        if step.target and (step.witness.test == judge.test or not step.witness.failed)
    ]
    is_renumbered = _renumbers(before[0], runs)
    # Going back from a patch to host code takes a real rebuild, which a mere suspicion is not worth.
    may_pass = not all(run.failed for run in before) or (is_renumbered and not patched.is_whole)
    with suppress(CannotRun):  # which shows nothing
        if len(free) == len(steps) and may_pass and (change := _in_print(judge, base, before, runs)):
            return change
        if not judge.baseline.failure:
            return _in_memory(judge, base, steps, patched) if len(free) == len(steps) else None
        for control, run in _passing_with_less(judge, base, steps, free) if is_renumbered else ():
            if change := _in_print(judge, control, [run], runs):
                return change
    return None


def changed_print(before: Sequence[Observation], after: Sequence[Observation]) -> ChangedResult | None:
    """Something that all runs print alike before, and that none prints so after."""
    first, *others = map(printed_by, before)
    patched = list(map(printed_by, after))
    for shape, lines in first.items():
        if not any(first_difference(lines, each.get(shape, [])) for each in others):
            differences = [first_difference(lines, each.get(shape, [])) for each in patched]
            if differences and differences[0] and all(differences):
                return ChangedResult(lines=differences[0])
    return None


def _in_print(
    judge: Judge, control: Artifact, known: Sequence[Observation], after: Sequence[Observation]
) -> ChangedResult | None:
    runs = list(known)
    for conditions in _variations(judge):
        if changed_print(runs, after) and all(each.conditions != conditions for each in runs):
            runs.append(judge.engine.observe(control, judge.test, conditions))
    return None if all(each.failed for each in runs) else changed_print(runs, after)


def _renumbers(before: Observation, after: Sequence[Observation]) -> bool:
    """Is a line of the failing run still printed, but with other numbers that are no mere noise?"""
    new, *others = map(printed_by, after)
    return any(
        shape in new
        and not set(lines) <= set(new[shape])
        and not any(first_difference(new[shape], each.get(shape, [])) for each in others)
        for shape, lines in printed_by(before).items()
    )


def _passing_with_less(
    judge: Judge, base: Artifact, steps: Steps, free: Sequence[int]
) -> Iterator[tuple[Artifact, Observation]]:
    """The patch less a step that only removes a hazard."""
    for dropped in (place for place in free if not is_sure(steps, [place])):
        if fewer := only(steps, [place for place in range(len(steps)) if place != dropped]):
            with suppress(DoesNotCompile):
                control = judge.engine.build(variant_of(base.variant, fewer))
                if not (run := judge.engine.observe(control, judge.test, judge.baseline.conditions)).failed:
                    yield control, run


def _in_memory(judge: Judge, base: Artifact, steps: Steps, patched: Artifact) -> ChangedResult | None:
    """Whole allocations are compared: single elements of a racy one can agree by chance."""
    targets = (
        step.target for step in steps if step.target and step.target.cause in (Cause.RACE, Cause.BARRIER)
    )
    launches = {access.launch.work: access.launch for each in targets for access in each.accesses[:1]}
    for launch in launches.values() if judge.engine.can(Capability.EXPERIMENTS) else ():
        if launch.kernel and _writes_otherwise(judge, base, patched, launch):
            return ChangedResult(kernel=launch.name)
    return None


def _writes_otherwise(judge: Judge, base: Artifact, patched: Artifact, launch: Launch) -> bool:
    def snapshot(artifact: Artifact, conditions: Conditions) -> Snapshot | None:
        watching = replace(conditions, snapshot=(launch.name, launch.number))
        return judge.engine.observe(artifact, judge.test, watching).trace.snapshot

    first, *others = _variations(judge)
    if not (new := snapshot(patched, first)) or not (old := snapshot(base, first)):
        return False
    changed = written_differently(old, new) if have_same_input(old, new) else set()
    for conditions in others:
        if not changed or not (varied := snapshot(base, conditions)):
            return False
        changed -= written_differently(old, varied)
    return bool(changed)


def _variations(judge: Judge) -> list[Conditions]:
    baseline = judge.baseline
    schedules = ["ascending", "descending", "random", "lockstep"]
    schedules += ["deferred"] * any(each.cause == Cause.STREAM for each in baseline.faults)
    plain = [replace(baseline.conditions, schedule=each) for each in schedules]
    fills = [replace(each, fill_seed=fill) for each, fill in zip(plain, (1, -1), strict=False)]
    return list(dict.fromkeys([*plain, *(run.conditions for run in baseline.runs), *fills]))
