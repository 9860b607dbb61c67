"""What a patch must keep if it changes the work itself, as a guard or a fill does."""

from collections.abc import Sequence
from dataclasses import replace

from kbisect.engine.interfaces import Artifact
from kbisect.engine.judge import Judge
from kbisect.engine.meaning import changed_print
from kbisect.engine.results import unwritten_now, written_differently
from kbisect.engine.steps import Steps, kernels_of
from kbisect.model import ZEROS, Cause, ChangedResult, Conditions, Kind, Launch, Observation, Reason, Trace
from kbisect.model.snapshot import Snapshot
from kbisect.support.errors import CannotRun
from kbisect.support.ranges import AddressSet


def not_kept(
    judge: Judge, base: Artifact, steps: Steps, patched: Artifact, runs: Sequence[Observation]
) -> Reason | ChangedResult | None:
    """`runs` are those of the patch, and they pass."""
    own = [step for step in steps if step.changes_work and step.witness.test == judge.test]
    targets = [step.target for step in own if step.target]
    if not targets:
        return None
    fills = any(each.cause == Cause.UNINITIALIZED for each in targets)
    if fills and _depends_on_junk(judge, patched, runs):
        return Reason.DEPENDS_ON_JUNK
    # The writes of an index that wraps land in the wrong place, and widening it drops none.
    may_narrow = any(each.cause != Cause.UNINITIALIZED for each in targets) or any(
        step.candidate.is_guess for step in own
    )
    narrows = may_narrow and all(each.kind != Kind.INDEX_OVERFLOW for each in targets)
    before, after, is_latent = judge.baseline.decisive.trace, runs[0].trace, not judge.baseline.failure
    twins = [each for each in _twins(before, after) if each[0].definition in kernels_of(own)]
    numbers = {each.accesses[0].launch.number for each in targets}
    if is_latent and numbers.isdisjoint(old.number for old, _ in twins):
        return Reason.NOT_SHOWN_THE_SAME
    # Footprints are free but rough, so they only choose a further launch to look at.
    numbers.update(
        [old.number for old, new in twins if narrows and _loses(_unreached(old, new), new, after)][:1]
    )
    # The memory that a fill is for held zeros, if the test was lucky.
    conditions = replace(judge.baseline.conditions, fill_seed=ZEROS if fills else 0)
    for old, new in (each for each in twins if each[0].number in numbers):
        if not narrows and not is_latent:
            break
        then, now = _snapshot(judge, base, old, conditions), _snapshot(judge, patched, new, conditions)
        if not then or not now:
            if is_latent or _loses(_unreached(old, new), new, after):
                return Reason.NOT_SHOWN_THE_SAME
            continue
        if narrows and _loses(unwritten_now(then, now), new, after):
            return Reason.LOSES_OUTPUT
        if is_latent and (narrows or fills) and written_differently(then, now):
            return ChangedResult(kernel=old.name)
    return None


def _depends_on_junk(judge: Judge, patched: Artifact, runs: Sequence[Observation]) -> bool:
    others = [replace(runs[0].conditions, fill_seed=seed) for seed in (1, ZEROS)]
    varied = [judge.engine.observe(patched, judge.test, each) for each in others]
    return any(each.failed or changed_print(runs, [each]) for each in varied)


def _twins(before: Trace, after: Trace) -> list[tuple[Launch, Launch]]:
    """Each kernel's launches in turn, since a patch may add other work."""
    if before.launches_dropped or after.launches_dropped:  # then only their numbers can pair them
        later = {each.number: each for each in after.launches}
        found = ((each, later.get(each.number)) for each in before.launches if each.kernel)
        return [(old, new) for old, new in found if new and new.work == old.work]
    pairs: list[tuple[Launch, Launch]] = []
    for kernel in {each.definition for each in before.launches if each.kernel}:
        old, new = (
            [each for each in trace.launches if each.definition == kernel] for trace in (before, after)
        )
        pairs += zip(old, new, strict=False)
    return pairs


def _unreached(old: Launch, new: Launch) -> list[tuple[int, int]]:
    """Footprints show only the ends of what was written."""
    lost = []
    for start, end in old.writes:
        for first, last in sorted(each for each in new.writes if each[0] < end and each[1] > start):
            lost += [(start, first)] * (start < first)
            start = last
        lost += [(start, end)] * (start < end)
    return lost


def _loses(lost: Sequence[tuple[int, int]], launch: Launch, trace: Trace) -> bool:
    """What ran on into the next array of one allocation was no output."""
    if not lost:
        return False
    written = AddressSet()
    written.add(launch.writes)
    starts = {one.value for each in trace.launches for one in each.arguments() if one.allocation}
    starts |= {
        start for each in trace.launches if not each.kernel for start, _ in (*each.reads, *each.writes)
    }
    return not all(start in starts and written.overlaps(((start - 1, start),)) for start, _ in lost)


def _snapshot(judge: Judge, artifact: Artifact, launch: Launch, conditions: Conditions) -> Snapshot | None:
    try:
        watching = replace(conditions, snapshot=(launch.name, launch.number))
        return judge.engine.observe(artifact, judge.test, watching).trace.snapshot
    except CannotRun:  # it touches too much
        return None
