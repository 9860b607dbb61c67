"""NaNs and infinities, followed back to where they were born."""

import math
import re
from collections.abc import Sequence

from kbisect.engine.diagnose import dataflow
from kbisect.engine.diagnose.experiments import Lab
from kbisect.engine.diagnose.suspects import suspects_of
from kbisect.model import (
    Arithmetic,
    Basis,
    Cause,
    Definition,
    Diagnosis,
    Effect,
    Experiment,
    Failure,
    Hazard,
    Kind,
    Launch,
    Link,
    Suspect,
    Trace,
    Varied,
    definitions_of,
)

_STORES = {Kind.NAN: Kind.STORED_NAN, Kind.INFINITY: Kind.STORED_INFINITY}
_MAX_BIRTHS = 4


def not_finite(lab: Lab) -> Diagnosis | None:
    if not any(each.cause == Cause.NAN for each in lab.trace.hazards):
        return None
    floats, sees_nan = _floats_of(lab.failure), _shows_nan(lab.failure)
    sees_infinity = any(map(math.isinf, floats)) or bool(re.search(r"\binf\b", lab.failure.message))
    if not (sees_nan or sees_infinity or (not floats and any(each.carries_nan for each in lab.feeding))):
        return _swallowed(lab)
    sightings = sightings_in(lab.trace, lab.feeding)
    if not (birth := origin(sightings, Kind.INFINITY if sees_infinity and not sees_nan else Kind.NAN)):
        return None
    flushing = dict.fromkeys(definitions_of(lab.feeding), Arithmetic.FLUSH)
    reason = lab.vary(Varied.DENORMALS, kernel_arithmetic=flushing) if lab.is_repeatable else None
    return born(birth, sightings, lab.feeding, reason)


def made_by_operator(lab: Lab) -> Diagnosis | None:
    """The operator is trusted, so its input is at fault: the test's own, or a kernel's output."""
    maker = next((each for each in lab.feeding if each.makes_nan), None)
    if not maker or not _shows_nan(lab.failure):
        return None
    writers = [each for each in dataflow.upstream(lab.trace.launches, [maker]) if each.kernel]
    suspects = tuple(
        Suspect(each.kernel, (Link.FEEDS_OPERATOR,), each) for each in writers[-1:] if each.kernel
    )
    place = next((each for each in maker.stack() if each.file), None)
    return Diagnosis(Cause.NAN, Basis.OPERATORS_NAN, suspects, place=place, detail=maker.name)


def _floats_of(failure: Failure) -> list[float]:
    return [value for value in failure.values.values() if isinstance(value, float)]


def _shows_nan(failure: Failure) -> bool:
    return any(map(math.isnan, _floats_of(failure))) or bool(re.search(r"\bnan\b", failure.message))


def _swallowed(lab: Lab) -> Diagnosis | None:
    """One that a kernel turns into a count, an index or a choice, so that the host never sees it."""
    # It may be why a kernel did not write the checked data, so data flow alone does not find it.
    start = min((each.number for each in lab.feeding), default=math.inf)
    path = dataflow.upstream(
        lab.trace.launches, (each for each in lab.trace.launches if each.number >= start)
    )
    if not (sightings := sightings_in(lab.trace, path)) or not lab.is_repeatable:
        return None
    idle = set()
    for birth in births_in(sightings):
        mended = lab.vary_data(Varied.NANS, kernel_arithmetic={birth.definition: Arithmetic.NO_NANS})
        if mended.passes:
            return born(birth, sightings, path, mended)
        idle |= {birth.definition} if mended.effect is Effect.NONE else set()
    # Any change to a NaN that is handled on purpose moves the check. Only a silent use makes it a fault.
    arithmetic = overruling(sightings, path)
    used = lab.vary_data(Varied.USE_OF_NANS, kernel_arithmetic=arithmetic)
    if used.effect is not Effect.MOVES or _fails_sooner(lab, arithmetic):
        return None
    telling = [each for each in sightings if each.definition not in idle]
    first = origin(telling, Kind.NAN) or origin(sightings, Kind.NAN) or origin(sightings, Kind.INFINITY)
    return born(first, sightings, path, used) if first else None


def births_in(sightings: Sequence[Hazard]) -> list[Hazard]:
    """One NaN of each of the latest kernels that compute any."""
    kernels = list(dict.fromkeys(each.definition for each in sightings if each.kind == Kind.NAN))[
        -_MAX_BIRTHS:
    ]
    births = (origin([each for each in sightings if each.definition == one], Kind.NAN) for one in kernels)
    return [each for each in births if each]


def _fails_sooner(lab: Lab, arithmetic: dict[Definition, Arithmetic]) -> bool:
    """At an element that was right, which tells nothing of the one that was wrong."""
    result, before = lab.run(kernel_arithmetic=arithmetic), lab.failure
    if not result or not (after := result.failure) or after.identity != before.identity:
        return False
    return (
        "worst" not in before.indices and [*after.indices.values()][::-1] < [*before.indices.values()][::-1]
    )


def sightings_in(trace: Trace, launches: Sequence[Launch]) -> list[Hazard]:
    numbers = {launch.number for launch in launches}
    return [each for each in trace.hazards if each.cause == Cause.NAN and each.launches & numbers]


def overruling(sightings: Sequence[Hazard], launches: Sequence[Launch]) -> dict[Definition, Arithmetic]:
    """For the kernels that can meet one. A min or max in the kernel that makes it is there to drop it."""
    first = min(min(each.launches) for each in sightings)
    makers = {each.definition for each in sightings if each.kind == Kind.NAN}
    return {
        each: Arithmetic.NAN_DECIDES if each in makers else Arithmetic.NAN_SPREADS
        for each in definitions_of(launch for launch in launches if launch.number >= first)
    }


def born(
    birth: Hazard, sightings: list[Hazard], launches: Sequence[Launch], reason: Experiment | None
) -> Diagnosis:
    is_from_infinity = any(map(math.isinf, birth.facts.operands))
    earlier = sightings[: sightings.index(birth)]
    overflows = [each for each in earlier if each.kind == Kind.INFINITY and is_from_infinity]
    reasons = {birth.definition: reason} if reason else None
    return Diagnosis(
        Cause.NAN, Basis.HAZARD, suspects_of([birth, *overflows[-1:]], launches, reasons), (birth,)
    )


def unnoticed_nan(trace: Trace) -> Hazard | None:
    """The birth of a NaN that reached the host of a test that passed."""
    feeding = {
        launch.number
        for launch in dataflow.upstream(trace.launches, (each for each in trace.launches if each.carries_nan))
    }
    sightings = [each for each in trace.hazards if each.launches & feeding]
    kinds = {each.kind for each in sightings}
    return origin(sightings, Kind.NAN) if {Kind.NAN, Kind.STORED_NAN} <= kinds else None


def origin(sightings: list[Hazard], kind: Kind) -> Hazard | None:
    """The birth behind the first store of one: others are thrown away, and some are constants."""
    births = [each for each in sightings if each.kind == kind]
    if not (store := next((each for each in sightings if each.kind == _STORES[kind]), None)):
        return next(iter(births), None)
    earlier = [each for each in births if min(each.launches) <= min(store.launches)]
    return next(
        (each for each in earlier if min(store.launches) in each.launches), earlier[-1] if earlier else store
    )
