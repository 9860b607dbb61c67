"""Races, divergent barriers and unordered streams: which of them the failure depends on."""

from collections.abc import Iterator, Sequence

from kbisect.blame.experiments import Effect, Lab
from kbisect.blame.suspects import suspects_of
from kbisect.model import Cause, Diagnosis, Hazard

_SCHEDULES = ("descending", "ascending", "random")
_SUMMARIES = {
    Cause.RACE: (
        "Threads of {} use the same memory with nothing to put them in order, "
        "so the result depends on which runs first."
    ),
    Cause.BARRIER: (
        "In {}, threads are told to wait for others that never join them, so the result is undefined."
    ),
    Cause.STREAM: (
        "{} uses memory that other work, on another stream or on the host, may not have finished with."
    ),
}


def blame_ordering(lab: Lab) -> Diagnosis | None:
    reachable = {launch.number for launch in lab.reachable}
    hazards = [each for each in lab.trace.faults if each.cause.is_ordering and each.launches & reachable]
    # Work that a stream had not started by the time of the failure shows its hazard only later.
    names = {launch.name for launch in lab.reachable}
    if not any(each.cause == Cause.STREAM for each in hazards):
        hazards += [
            each
            for each in lab.known
            if each.cause == Cause.STREAM and all(access.launch.name in names for access in each.accesses)
        ]
    reasons = dict(_between_streams(lab, hazards)) | dict(
        _within_kernels(lab, [each for each in hazards if each.cause != Cause.STREAM])
    )
    guilty = [each for each in hazards if (each.kernel_name, each.cause == Cause.STREAM) in reasons]
    if not guilty:
        return None
    first_use: dict[str | None, int] = {}
    for hazard in guilty:
        first_use[hazard.kernel_name] = min(
            min(hazard.launches & reachable or hazard.launches), first_use.get(hazard.kernel_name, 1 << 62)
        )
    # A divergent barrier causes the races around it.
    guilty.sort(
        key=lambda each: (first_use[each.kernel_name], each.kernel is None, each.cause != Cause.BARRIER)
    )
    top = guilty[0]
    extra = {name: reason for (name, _), reason in reasons.items()}
    return Diagnosis(
        top.cause,
        _SUMMARIES[top.cause].format(top.kernel_name or "A copy"),
        "",
        suspects_of(guilty, lab.reachable, extra),
        tuple(guilty),
    )


Reason = tuple[tuple[str | None, bool], str]


def _between_streams(lab: Lab, hazards: Sequence[Hazard]) -> Iterator[Reason]:
    unordered = [each for each in hazards if each.cause == Cause.STREAM]
    other = "ascending" if lab.control.conditions.schedule == "deferred" else "deferred"
    # With the threads' order fixed, only the order of the streams changes.
    if unordered and lab.effect(schedule=other, blocking=False) is not Effect.NONE:
        reason = f"when the streams run in another order, {lab.told(schedule=other, blocking=False)}"
        yield from (((each.kernel_name, True), reason) for each in unordered)


def _within_kernels(lab: Lab, hazards: Sequence[Hazard]) -> Iterator[Reason]:
    names = list(dict.fromkeys(each.kernel_name or "" for each in hazards))
    # The trial that follows is as good an experiment, and costs no more.
    if len(names) == 1 and lab.is_mid_repair:
        yield (
            (names[0], False),
            "it is the only kernel with a hazard whose results reach the failing function",
        )
        return
    if names and not lab.is_repeatable:
        yield from (
            (
                (name, False),
                "its results reach the failing function; the test varies too much for an experiment",
            )
            for name in names
        )
        return
    is_any_proven = False
    for schedule in _SCHEDULES:
        if schedule == lab.control.conditions.schedule:
            continue
        for name, effect in list(_halve(lab, names, schedule)):
            if effect is Effect.MOVES:
                told = lab.told(kernel_schedules={name: schedule})
                yield (name, False), f"with only this kernel's threads in {schedule} order, {told}"
                names.remove(name)
                is_any_proven = True
    # A wrong mask is wrong in every order, and an experiment can be blind or hidden by an earlier check.
    is_blind = bool(names) and not is_any_proven and not lab.is_sighted
    for name in names:
        is_hidden = all(
            lab.effect(kernel_schedules={name: each}) is Effect.HIDES
            for each in _SCHEDULES
            if each != lab.control.conditions.schedule
        )
        is_divergent = any(each.kernel_name == name and each.cause == Cause.BARRIER for each in hazards)
        if (is_blind or is_hidden or is_divergent) and any(launch.name == name for launch in lab.feeding):
            yield (name, False), "the checked data comes from it"


def _halve(lab: Lab, names: list[str], schedule: str) -> Iterator[tuple[str, Effect]]:
    if not names or (effect := lab.effect(kernel_schedules=dict.fromkeys(names, schedule))) is Effect.NONE:
        return
    if len(names) == 1:
        yield names[0], effect
    else:
        yield from _halve(lab, names[: len(names) // 2], schedule)
        yield from _halve(lab, names[len(names) // 2 :], schedule)
