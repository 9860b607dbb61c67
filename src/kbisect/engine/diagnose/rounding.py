"""Errors that are only rounding, judged by the narrowest precision on the data's path."""

import math
import statistics
from dataclasses import replace

from kbisect.engine.diagnose.experiments import Lab, narrowest
from kbisect.engine.diagnose.operands import error_of, sides_of
from kbisect.model import (
    Arithmetic,
    Basis,
    Cause,
    Definition,
    Diagnosis,
    Effect,
    Failure,
    Link,
    Rounding,
    Suspect,
    definitions_of,
)

_SLACK = 2  # an error within this many times the pull of rounding one way is rounding
_DEVIATIONS = 4  # and, with dice, one within this many times their scatter
_THROWS = 6
_MAX_KERNELS = 8
_HOSTS_OWN = 1000  # last places, by which the test's own sum may be out


def roundoff(lab: Lab) -> Diagnosis | None:
    has_counts = any(type(value) is int for value in lab.failure.values.values())
    is_readable = error_of(lab.failure) is not None or lab.failure.unreadable or has_counts
    is_readable = is_readable or any(lab.numerics(each).narrows for each in lab.feeding)
    if not definitions_of(lab.feeding) or not lab.is_repeatable or not is_readable:
        return None
    rounding, is_explained = _judged(lab)
    return (
        Diagnosis(Cause.ROUNDOFF, Basis.ROUNDING, (_coarsest(lab, rounding),), detail=rounding)
        if is_explained
        else None
    )


def rounding_evidence(lab: Lab) -> list[Rounding]:
    return [_judged(lab)[0]] if error_of(lab.failure) is not None and lab.is_sighted else []


def rules_out_rounding(lab: Lab) -> bool:
    """Where `roundoff` explained nothing. No experiment varies a library's rounding, or the host's."""
    sides, precision = sides_of(lab.failure), narrowest(map(lab.numerics, lab.feeding))
    error = abs(error_of(lab.failure) or 0)
    if any(each.kind in ("library", "operator") for each in lab.feeding):
        return len(sides) > 1 and error > max(map(abs, sides)) / 10
    if not precision:
        return True
    if error and lab.is_sighted:
        return len(sides) < 2 or precision.is_narrow or error > _HOSTS_OWN * precision.epsilon * abs(sides[0])
    ways = (dict.fromkeys(definitions_of(lab.feeding), each) for each in (Arithmetic.UP, Arithmetic.DOWN))
    if lab.shows_data and not any(isinstance(each, float) for each in lab.failure.values.values()):
        return all(lab.effect(kernel_arithmetic=each) is Effect.NONE for each in ways)
    return all(lab.changes_data(kernel_arithmetic=each) is False for each in ways)


def _judged(lab: Lab) -> tuple[Rounding, bool]:
    """What rounding does to the error, and whether that explains it."""
    error, sides = error_of(lab.failure), sides_of(lab.failure)
    precision = narrowest(map(lab.numerics, lab.feeding))
    rounding = Rounding(0, error, precision, max(map(abs, sides)) if len(sides) > 1 else None)
    # Rounding one way is the worst case, which in a narrow precision would excuse nearly any error.
    if error is not None and precision and precision.is_narrow and (by_dice := _by_dice(lab, error)):
        return replace(rounding, pull=by_dice[0]), by_dice[1]
    pull = _pull(lab, definitions_of(lab.feeding))
    return replace(rounding, pull=pull), pull > 0 and abs(error or 0) <= _SLACK * pull


def _by_dice(lab: Lab, error: float) -> tuple[float, bool] | None:
    """Unbiased rounding scatters the result around the exact one. Nothing if it never moves the result."""
    narrow = (each for each in lab.feeding if (used := lab.numerics(each).precision) and used.is_narrow)
    dice = dict.fromkeys(definitions_of(narrow), Arithmetic.DICE)
    thrown: list[tuple[Failure, float]] = []
    for seed in range(_THROWS):
        if (failure := _outcome(lab, kernel_arithmetic=dice, dice_seed=seed)) is True:
            return abs(error), True
        if failure and (other := error_of(failure)) is not None:
            thrown.append((failure, other))
    if not any(moves := [_distance(lab.failure, *each) for each in thrown]):
        return None
    same = [other for failure, other in thrown if failure.indices == lab.failure.indices]
    if len(sides_of(lab.failure)) > 1 and len(same) > _THROWS // 2:
        scatter = statistics.stdev(same) or min(abs(same[0] - error), abs(same[0]) / _DEVIATIONS / 2)
        return scatter, abs(statistics.fmean(same)) <= _DEVIATIONS * scatter
    return (pull := statistics.fmean(moves)), abs(error) <= _DEVIATIONS * pull


def _pull(lab: Lab, kernels: list[Definition]) -> float:
    """How far rounding every operation one way moves the error. Infinite if the check then passes."""
    pulls = [0.0]
    for direction in (Arithmetic.UP, Arithmetic.DOWN):
        if (failure := _outcome(lab, kernel_arithmetic=dict.fromkeys(kernels, direction))) is True:
            return math.inf
        if failure and (other := error_of(failure)) is not None:
            pulls.append(_distance(lab.failure, failure, other))
    return max(pulls)


def _outcome(lab: Lab, **changes: object) -> Failure | bool:
    """The same check's failure, or else whether the test got past that check."""
    result = lab.run(**changes)
    if result and result.failure and result.failure.identity == lab.failure.identity:
        return result.failure
    return lab.effect(**changes) is Effect.MOVES


def _distance(control: Failure, failure: Failure, other: float) -> float:
    """By how much an experiment, whose error is `other`, shows rounding to move a result."""
    if (error := error_of(control)) is None:
        return 0
    if failure.indices == control.indices:
        return abs(other - error)
    # Unless the check picks the worst element, another fails first only because rounding decided it.
    return abs(abs(other) - abs(error)) if "worst" in control.indices else abs(other)


def _coarsest(lab: Lab, rounding: Rounding) -> Suspect:
    """The kernel whose rounding does the most. One that only widens a value has lost nothing."""
    launches = {each.kernel: each for each in lab.feeding if each.kernel}
    narrowing = [kernel for kernel, each in launches.items() if lab.numerics(each).narrows]
    others = [kernel for kernel in launches if kernel not in narrowing]
    pulls = {each: _pull(lab, [each.definition]) for each in (*others, *narrowing)[-_MAX_KERNELS:]}
    # Of kernels that each decide the check, the later is nearer to it, but a narrow one is the likelier.
    kernel = max(reversed(pulls), key=lambda each: pulls[each])
    is_narrow = rounding.precision and rounding.precision.is_narrow
    if not is_narrow or kernel in narrowing or _DEVIATIONS * pulls[kernel] >= abs(rounding.error or 0):
        is_measured = pulls[kernel] or not is_narrow  # rounding a long narrow sum up can overflow
        evidence = Rounding(pulls[kernel]) if is_measured else rounding
        return Suspect(kernel, (evidence, Link.NO_HAZARD), launches[kernel])
    readers = [one for one, each in launches.items() if lab.numerics(each).precision == rounding.precision]
    kernel = (narrowing or readers)[0]
    return Suspect(kernel, (rounding if narrowing else Link.READS_NARROW, Link.NO_HAZARD), launches[kernel])
