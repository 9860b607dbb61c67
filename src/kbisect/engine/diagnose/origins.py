"""Follows a fault back to an earlier one on its data's path, of which it is only an effect.

The test is run again with one thing changed, and with the checks on. If the later fault then goes away or
moves, it depends on that thing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from kbisect.engine.core import Engine
from kbisect.engine.diagnose import dataflow, nans
from kbisect.engine.diagnose.experiments import Lab
from kbisect.engine.diagnose.suspects import blaming
from kbisect.engine.interfaces import Artifact
from kbisect.model import (
    ZEROS,
    Arithmetic,
    Basis,
    Cause,
    Conditions,
    Diagnosis,
    Effect,
    Experiment,
    Finding,
    Hazard,
    Kind,
    Launch,
    Observation,
    Region,
    Varied,
    definitions_of,
    is_same_fault,
)
from kbisect.support.errors import CannotRun

_FATAL = (
    Kind.WILD_ACCESS,
    Kind.MISALIGNED,
    Kind.STACK_OVERFLOW,
    Kind.BAD_OPERAND,
    Kind.ASSERT,
    Kind.TRAP,
    Kind.REJECTED,
    Kind.LAUNCH_ERROR,
)
_SYMPTOMS = (Cause.MEMORY, Cause.LOGIC, Cause.HANG)
_SCHEDULES = ("descending", "lockstep", "random", "ascending")
_MAX_SHARED = 228 << 10  # bytes, on any card that the CPU device stands for
_MAX_KERNELS = 4


def is_fatal(hazard: Hazard) -> bool:
    """Does it end the launch with an error? A small overrun does not."""
    if hazard.kind != Kind.OUT_OF_BOUNDS:
        return hazard.kind in _FATAL
    if hazard.space == "shared":
        return (hazard.address or 0) >= _MAX_SHARED
    return hazard.space == "global" and hazard.facts.region == Region(0, 0)  # near no allocation


def earliest(diagnosis: Diagnosis, lab: Lab, origins: "Origins") -> Diagnosis:
    """The diagnosis, or that of the fault which brought its hazard about."""
    if diagnosis.cause == Cause.UNINITIALIZED:
        diagnosis = _never_launched(diagnosis, lab) or diagnosis
    if diagnosis.cause == Cause.LAUNCH or diagnosis.basis == Basis.FAILED_CALL:
        return replace(diagnosis, effects=_of_missing_work(lab))
    if diagnosis.basis != Basis.HAZARD or (lab.is_mid_repair and diagnosis.cause.is_ordering):
        return diagnosis
    first = diagnosis.hazards[0]
    if first.cause in _SYMPTOMS:
        return origins.behind(first) or diagnosis
    if first.cause == Cause.RACE and (earlier := _stray_store(first, lab) or origins.behind(first)):
        return earlier
    reachable = {launch.number for launch in lab.reachable}
    later = (each for each in lab.trace.faults if each.cause in _SYMPTOMS and each.launches & reachable)
    if not (symptom := next(later, None)) or not (found := origins.behind(symptom)):
        return diagnosis
    if found.hazards[0].definition == first.definition and found.cause == first.cause:
        return replace(diagnosis, effects=found.effects)
    return found if is_fatal(symptom) or not first.cause.is_ordering else diagnosis


def _stray_store(race: Hazard, lab: Lab) -> Diagnosis | None:
    """A store that lacks its guard writes over the next block's part, and at last past the array's end."""
    stores = {(each.action, each.frames) for each in race.accesses}
    strays = [
        each
        for each in lab.faults(Cause.MEMORY)
        if (each.kind, race.reach) == (Kind.OUT_OF_BOUNDS, "grid")
        and each.launches & race.launches
        and {("write", each.accesses[0].frames)} == stores
        and _shares(race, each)
    ]
    found = blaming(strays, lab.reachable)
    return found and replace(found, effects=(race,))


def _never_launched(diagnosis: Diagnosis, lab: Lab) -> Diagnosis | None:
    """Memory that nothing ever writes, after a kernel nearby that had no threads whenever it was launched."""
    read, work = diagnosis.hazards[0], lab.trace.launches
    if read.space != "global" or any(
        start <= (read.address or 0) < end for each in work for start, end in each.writes
    ):
        return None
    reader, ran = read.accesses[0].launch, definitions_of(work)
    callers = {frame.function for frame in reader.stack() if frame.file}
    empty = [
        each
        for each in lab.faults(Cause.LAUNCH)
        if each.definition not in ran
        and each.accesses[0].launch.number < reader.number
        and callers.intersection(frame.function for frame in each.accesses[0].launch.stack()[:2])
    ]
    return blaming(empty, lab.reachable)


def _of_missing_work(lab: Lab) -> tuple[Hazard, ...]:
    """What follows from a launch, a copy or an allocation that CUDA refused."""
    reachable = {launch.number for launch in lab.reachable}
    kinds = (Kind.UNINITIALIZED, Kind.WILD_ACCESS)
    return tuple(each for each in lab.trace.faults if each.kind in kinds and each.launches & reachable)


class Origins:
    def __init__(self, engine: Engine, artifact: Artifact, finding: Finding) -> None:
        self._engine, self._artifact, self._finding = engine, artifact, finding
        self._runs: dict[Conditions, Observation | None] = {}

    def behind(self, later: Hazard) -> Diagnosis | None:
        """Nothing if it stands by itself."""
        for run in (self._finding.decisive, *self._finding.runs):
            if sighting := next((each for each in run.trace.faults if is_same_fault(each, later)), None):
                return next(self._explanations(run, sighting), None)
        return None

    def _explanations(self, run: Observation, later: Hazard) -> Iterator[Diagnosis]:
        ends = [each for each in run.trace.launches if each.number == min(later.launches, default=0)]
        path = dataflow.upstream(run.trace.launches, ends)
        if ends and later.cause == Cause.HANG:  # it left no footprint, so anything before it may feed it
            path = [each for each in run.trace.launches if each.number <= ends[0].number]
        before = run.trace.faults[: run.trace.faults.index(later)]
        yield from self._junk(run, later, path, _on(path, before))
        if later.cause == Cause.RACE:
            return
        if later.cause != Cause.HANG:  # in another order a sound wait can last for ever
            yield from self._disorder(run, later, path)
        yield from self._nans(run, later, path)

    def _junk(
        self, run: Observation, later: Hazard, path: Sequence[Launch], before: Sequence[Hazard]
    ) -> Iterator[Diagnosis]:
        reads = [each for each in before if each.cause == Cause.UNINITIALIZED]
        if later.cause == Cause.RACE:  # which reads junk of its own
            reads = [each for each in before if each.kind in (Kind.UNINITIALIZED, Kind.OUT_OF_BOUNDS)]
            reads = [each for each in reads if min(each.launches) < min(later.launches)]
        if not reads or not (zeroed := self._again(run, fill_seed=ZEROS)) or not _differs(later, zeroed):
            return
        # Junk ended the launch before the write that the read was too early for. With zeros that one shows.
        raced = [
            each
            for each in _on(path, zeroed.trace.faults)
            if each.cause.is_ordering
            and later.cause != Cause.RACE
            and any(_shares(each, one) for one in reads)
        ]
        barriers = [each for each in _on(path, zeroed.trace.faults) if raced and each.cause == Cause.BARRIER]
        reason = Experiment(Varied.FRESH_MEMORY, Effect.MOVES, removes=later)
        effects = [*(reads[:1] if raced else ()), later]
        yield _explained([*barriers, *raced] or reads, path, reason, effects, zeroed if raced else None)

    def _disorder(self, run: Observation, later: Hazard, path: Sequence[Launch]) -> Iterator[Diagnosis]:
        """Under any schedule, since a fault can end a launch before its race has shown."""
        seen = [each for each in _on(path, run.trace.faults) if each.cause in (Cause.RACE, Cause.BARRIER)]
        kernels = dict.fromkeys([*(each.definition for each in seen), *[later.definition] * is_fatal(later)])
        for kernel in [each for each in kernels if each][-_MAX_KERNELS:]:
            for schedule in (each for each in _SCHEDULES if each != run.conditions.schedule):
                other = self._again(run, kernel_schedules={kernel: schedule})
                # In its own kernel, another order shows even a plain overrun in another thread first.
                if not other or not _differs(later, other, may_move=kernel == later.definition):
                    continue
                hazards = [each for each in seen if each.definition == kernel]
                unseen = [
                    each
                    for each in other.trace.faults
                    if each.definition == kernel and each.cause.is_ordering
                ]
                if ranked := sorted(hazards or unseen, key=lambda each: each.cause != Cause.BARRIER):
                    reason = Experiment(Varied.THREAD_ORDER, Effect.MOVES, schedule=schedule, removes=later)
                    yield _explained(ranked, path, reason, [later], None if hazards else other)
        # Work that a stream had not yet started shows its hazard only in another run.
        streams = [each for each in self._finding.faults if each.cause == Cause.STREAM]
        if streams := [each for each in streams if each.definition in definitions_of(path)]:
            order = "ascending" if run.conditions.order == "deferred" else "deferred"
            if (other := self._again(run, schedule=order)) and _differs(later, other):
                reason = Experiment(Varied.STREAM_ORDER, Effect.MOVES, removes=later)
                yield _explained(streams, path, reason, [later])

    def _nans(self, run: Observation, later: Hazard, path: Sequence[Launch]) -> Iterator[Diagnosis]:
        if not (sightings := nans.sightings_in(run.trace, path)):
            return
        trials: list[tuple[Varied, Hazard | None, object]] = [
            (Varied.NANS, each, {each.definition: Arithmetic.NO_NANS}) for each in nans.births_in(sightings)
        ]
        first = nans.origin(sightings, Kind.NAN) or nans.origin(sightings, Kind.INFINITY)
        for varied, birth, arithmetic in [
            *trials,
            (Varied.USE_OF_NANS, first, nans.overruling(sightings, path)),
        ]:
            other = self._again(run, kernel_arithmetic=arithmetic)
            if birth and other and _differs(later, other, may_move=True):
                reason = Experiment(varied, Effect.MOVES, removes=later)
                yield replace(nans.born(birth, sightings, path, reason), effects=(later,))

    def _again(self, run: Observation, **changes: Any) -> Observation | None:
        if (conditions := replace(run.conditions, **changes)) not in self._runs:
            try:
                self._runs[conditions] = other = self._engine.observe(self._artifact, run.test, conditions)
                for launch in other.trace.launches[:1]:
                    launch.stack()  # looks up all, before a rebuild moves them
            except CannotRun:
                self._runs[conditions] = None
        return self._runs[conditions]


def _on(path: Sequence[Launch], hazards: Sequence[Hazard]) -> list[Hazard]:
    numbers = {launch.number for launch in path}
    return [each for each in hazards if each.launches & numbers]


def _differs(later: Hazard, run: Observation, may_move: bool = False) -> bool:
    """Has the fault gone, or moved? Not if the run ended before it could show, or at another in its place."""
    if again := next((each for each in run.trace.faults if is_same_fault(each, later)), None):
        return not may_move and again.address != later.address
    start = min(later.launches)
    stops = (
        each for each in run.trace.faults if each.launches and (is_fatal(each) or each.cause == Cause.HANG)
    )
    has_run = later.definition in definitions_of(run.trace.launches)
    return has_run and run.status is not None and all(min(each.launches) > start for each in stops)


def _shares(race: Hazard, read: Hazard) -> bool:
    """Is the race on the variable or the allocation that was read?"""

    def home(hazard: Hazard) -> object:
        region = hazard.facts.region
        return region and (hazard.space, region.name, region.allocated_at, region.size)

    return race.cause != Cause.BARRIER and home(race) == home(read)


def _explained(
    hazards: Sequence[Hazard],
    path: Sequence[Launch],
    reason: Experiment,
    effects: Sequence[Hazard],
    witness: Observation | None = None,
) -> Diagnosis:
    diagnosis = blaming(hazards, path, reason)
    assert diagnosis
    return replace(diagnosis, effects=tuple(effects), witness=witness)
