"""NaNs, and errors that are only rounding."""

import math
import re
from itertools import combinations

from kbisect.engine.diagnose import dataflow
from kbisect.engine.diagnose.experiments import Lab, is_tolerance
from kbisect.engine.diagnose.suspects import suspects_of
from kbisect.model import (
    Basis,
    Cause,
    Definition,
    Diagnosis,
    Failure,
    Hazard,
    Kind,
    Link,
    Rounding,
    Suspect,
    Trace,
    Varied,
    definitions_of,
)

_STORES = {Kind.NAN: Kind.STORED_NAN, Kind.INFINITY: Kind.STORED_INFINITY}
_SLACK = 2  # an error within this many times the pull of rounding is rounding
_MAX_KERNELS = 8


def not_finite(lab: Lab) -> Diagnosis | None:
    births = [each for each in lab.trace.hazards if each.cause == Cause.NAN]
    floats = [value for value in lab.failure.values.values() if isinstance(value, float)]
    sees_nan = any(map(math.isnan, floats)) or bool(re.search(r"\bnan\b", lab.failure.message))
    sees_infinity = any(map(math.isinf, floats)) or bool(re.search(r"\binf\b", lab.failure.message))
    if not births or not (
        sees_nan or sees_infinity or (not floats and any(each.carries_nan for each in lab.feeding))
    ):
        return None
    feeding = {launch.number for launch in lab.feeding}
    births = [each for each in births if each.launches & feeding]
    if not (birth := _origin(births, Kind.INFINITY if sees_infinity and not sees_nan else Kind.NAN)):
        return None
    is_from_infinity = any(map(math.isinf, birth.facts.operands))
    overflows = [
        each for each in births[: births.index(birth)] if each.kind == Kind.INFINITY and is_from_infinity
    ]
    flushing = dict.fromkeys(definitions_of(lab.feeding), "flush")
    reasons = (
        {birth.definition: lab.vary(Varied.DENORMALS, kernel_arithmetic=flushing)}
        if lab.is_repeatable
        else {}
    )
    return Diagnosis(
        Cause.NAN, Basis.HAZARD, suspects_of([birth, *overflows[-1:]], lab.feeding, reasons), (birth,)
    )


def unnoticed_nan(trace: Trace) -> Hazard | None:
    """The birth of a NaN that reached the host of a test that passed."""
    feeding = {
        launch.number
        for launch in dataflow.upstream(trace.launches, (each for each in trace.launches if each.carries_nan))
    }
    sightings = [each for each in trace.hazards if each.launches & feeding]
    kinds = {each.kind for each in sightings}
    return _origin(sightings, Kind.NAN) if {Kind.NAN, Kind.STORED_NAN} <= kinds else None


def _origin(sightings: list[Hazard], kind: Kind) -> Hazard | None:
    """The birth behind the first store of one: others are thrown away, and some are constants."""
    births = [each for each in sightings if each.kind == kind]
    if not (store := next((each for each in sightings if each.kind == _STORES[kind]), None)):
        return next(iter(births), None)
    earlier = [each for each in births if min(each.launches) <= min(store.launches)]
    return next(
        (each for each in earlier if min(store.launches) in each.launches), earlier[-1] if earlier else store
    )


def roundoff(lab: Lab) -> Diagnosis | None:
    error, kernels = error_of(lab.failure), definitions_of(lab.feeding)
    has_counts = any(type(value) is int for value in lab.failure.values.values())
    if (
        not kernels
        or not lab.is_repeatable
        or (error is None and not lab.failure.unreadable and not has_counts)
    ):
        return None
    if (pull := _pull(lab, kernels)) == 0 or abs(error or 0) > _SLACK * pull:
        return None
    pulls = {each: _pull(lab, [each]) for each in kernels[-_MAX_KERNELS:]}
    # Of kernels that each decide the check, the later is nearer to it.
    launches = (
        (each, each.kernel) for each in reversed(lab.feeding) if each.kernel and each.definition in pulls
    )
    launch, kernel = max(launches, key=lambda each: pulls[each[1].definition])
    suspect = Suspect(kernel, (Rounding(pulls[kernel.definition]), Link.NO_HAZARD), launch)
    return Diagnosis(Cause.ROUNDOFF, Basis.ROUNDING, (suspect,), detail=Rounding(pull, error))


def rounding_evidence(lab: Lab) -> list[Rounding]:
    error, kernels = error_of(lab.failure), definitions_of(lab.feeding)
    return (
        [Rounding(_pull(lab, kernels), error)] if error is not None and kernels and lab.is_repeatable else []
    )


def error_of(failure: Failure) -> float | None:
    """The gap between the two closest numbers compared. A lone number is taken to be the error."""
    floats = dict.fromkeys(
        value
        for name, value in failure.values.items()
        if isinstance(value, float) and math.isfinite(value) and not is_tolerance(name)
    )
    if len(floats) < 2:
        return next(iter(floats), None) or None
    first, second = min(
        combinations(floats, 2), key=lambda pair: abs(pair[0] - pair[1]) / max(map(abs, pair))
    )
    return first - second


def _pull(lab: Lab, kernels: list[Definition]) -> float:
    """How far rounding every operation one way moves the error. Infinite if the check then passes."""
    error, pulls = error_of(lab.failure), [0.0]
    for direction in ("up", "down"):
        if not (result := lab.run(kernel_arithmetic=dict.fromkeys(kernels, direction))):
            continue
        if not result.failure:
            return math.inf
        if error is not None and (other := error_of(result.failure)) is not None:
            is_same_element = (
                result.failure.identity == lab.failure.identity
                and result.failure.indices == lab.failure.indices
            )
            # A different element fails first only because rounding decided one of the two.
            pulls.append(abs(other - error) if is_same_element else abs(other))
    return max(pulls)
