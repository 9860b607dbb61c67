"""NaNs, and errors that are only rounding."""

import math
import re
from itertools import combinations

from kbisect.blame import dataflow
from kbisect.blame.experiments import Effect, Lab, is_tolerance, kernel_names
from kbisect.blame.suspects import suspects_of
from kbisect.device import Trace
from kbisect.model import Cause, Diagnosis, Failure, Hazard, Suspect

_SLACK = 2  # an error within this many times the pull of rounding is rounding
_MAX_KERNELS = 8


def blame_nan(lab: Lab) -> Diagnosis | None:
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
    wanted = "infinity" if sees_infinity and not sees_nan else "nan"
    birth = _origin(births, wanted)
    if not birth:
        return None
    overflow = [
        each
        for each in births[: births.index(birth)]
        if each.kind == "infinity" and "inf" in birth.summary.partition("(")[2]
    ][-1:]
    flushing = dict.fromkeys(kernel_names(lab.feeding), "flush")
    matters = lab.is_repeatable and lab.effect(kernel_arithmetic=flushing) is not Effect.NONE
    denormals = (
        f"with denormals flushed to zero, {lab.told(kernel_arithmetic=flushing)}"
        if matters
        else "flushing denormals to zero changes nothing"
    )
    return Diagnosis(
        Cause.NAN,
        f"{birth.kernel_name} computes "
        f"{'a NaN (not a number)' if wanted == 'nan' else 'an infinity'}, "
        "which spreads to the checked result.",
        f"Keep the operands at {birth.frame.place if birth.frame else 'that place'} in range. "
        "No synchronisation patch can help.",
        suspects_of([birth, *overflow], lab.feeding, {birth.kernel_name: denormals}),
        (birth,),
    )


def unnoticed_nan(trace: Trace) -> Hazard | None:
    """The birth of a NaN that reached the host of a test that passed."""
    feeding = {
        launch.number
        for launch in dataflow.upstream(trace.launches, (each for each in trace.launches if each.carries_nan))
    }
    sightings = [each for each in trace.hazards if each.launches & feeding]
    kinds = {each.kind for each in sightings}
    return _origin(sightings, "nan") if {"nan", "stored-nan"} <= kinds else None


def _origin(sightings: list[Hazard], kind: str) -> Hazard | None:
    """The birth behind the first store of one: others are thrown away, and some are constants."""
    births = [each for each in sightings if each.kind == kind]
    if not (store := next((each for each in sightings if each.kind == f"stored-{kind}"), None)):
        return next(iter(births), None)
    earlier = [each for each in births if min(each.launches) <= min(store.launches)]
    return next(
        (each for each in earlier if min(store.launches) in each.launches), earlier[-1] if earlier else store
    )


def blame_roundoff(lab: Lab) -> Diagnosis | None:
    error, names = error_of(lab.failure), kernel_names(lab.feeding)
    if (
        not names
        or not lab.is_repeatable
        or (error is None and not lab.failure.unreadable and not _counts(lab.failure))
    ):
        return None
    if (pull := _pull(lab, names)) == 0 or abs(error or 0) > _SLACK * pull:
        return None
    pulls = {name: _pull(lab, [name]) if len(names) > 1 else pull for name in names[-_MAX_KERNELS:]}
    # Of kernels that each decide the check, the later is nearer to it.
    launch = max(
        (each for each in reversed(lab.feeding) if each.kernel and each.name in pulls),
        key=lambda each: pulls[each.name],
    )
    assert launch.kernel
    moved = (
        "decides the check"
        if math.isinf(pulls[launch.name])
        else f"moves the result by {pulls[launch.name]:.3g}"
    )
    evidence = (
        f"rounding this kernel's arithmetic up or down, and nothing else, {moved}",
        "it has no hazard that the check depends on",
    )
    advice = "Loosen the test's tolerance. kbisect never edits a test."
    if error is not None:
        tolerance = 10 ** math.ceil(math.log10(2 * max(abs(error), 0 if math.isinf(pull) else pull)))
        advice = (
            f"The error is {abs(error):.3g}. An absolute tolerance of {tolerance:g} would "
            "allow for rounding; kbisect never edits a test."
        )
    return Diagnosis(
        Cause.ROUNDOFF,
        "The result is right to within rounding: the test asks for more precision than the arithmetic has.",
        advice,
        (Suspect(launch.kernel, evidence, launch),),
    )


def rounding_note(lab: Lab) -> tuple[str, ...]:
    error, names = error_of(lab.failure), kernel_names(lab.feeding)
    if error is None or not names or not lab.is_repeatable:
        return ()
    return (f"the error is {abs(error):.3g}, and rounding alone moves the result by {_pull(lab, names):.3g}",)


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


def _counts(failure: Failure) -> list[int]:
    return [value for value in failure.values.values() if type(value) is int]


def _pull(lab: Lab, names: list[str]) -> float:
    """How far rounding every operation one way moves the error. Infinite if the check then passes."""
    error, pulls = error_of(lab.failure), [0.0]
    for direction in ("up", "down"):
        if not (result := lab.run(kernel_arithmetic=dict.fromkeys(names, direction))):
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
