"""What the numbers of a failed check are: the data, its error, or a tolerance."""

import math
import re
from collections.abc import Iterable
from itertools import combinations

from kbisect.model import Failure, Value

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_OF_A_TOLERANCE = re.compile(
    r"(a|r|abs|rel)?tol(erance)?|eps(ilon)?|thresh(old)?|delta|margin|prec(ision)?|bound|limit|slack", re.I
)
_ORDERING = r"(?:(?<![<>-])[<>]=?(?![<>]))"
_MINUS = r"-(?!>)"
_DIFFERENCE = rf"(?:[=!]=|{_MINUS})"
_NEAR = 0.01  # a number that is this near to the data is its reference


def is_tolerance(name: str) -> bool:
    """Does it sound like one? That alone does not make it one."""
    return name == "abs_error" or any(map(_OF_A_TOLERANCE.fullmatch, _WORDS.findall(name)))


def compared(failure: Failure) -> dict[str, Value]:
    """Its values, less the tolerances: those that are named or used as one, and that the error exceeds."""
    values, bounds = failure.values, _bounds(failure)
    pair = _closest(value for name, value in values.items() if name not in bounds)

    def is_exceeded(bound: float) -> bool:
        if len(pair) < 2:
            return not pair or bound < abs(pair[0]) * (1 - _NEAR)
        return bound * min(1, *map(abs, pair)) <= abs(pair[0] - pair[1]) * (1 + _NEAR)

    return {
        name: each for name, each in values.items() if name not in bounds or not is_exceeded(bounds[name])
    }


def may_be_a_verdict(failure: Failure) -> bool:
    """Is it about a flag, or about a count that is held to none or to all?"""
    values = compared(failure).values()
    if any(isinstance(each, float) for each in values):
        return False
    literals = map(int, re.findall(r"(?<![\w.\[])\d{1,18}\b", failure.expression or ""))
    numbers = [*(each for each in values if type(each) is int), *literals]
    return len(numbers) < 2 or 0 in numbers


def _bounds(failure: Failure) -> dict[str, float]:
    """The numbers that may be tolerances. One that is subtracted, equated or held to a literal is data."""
    numbers = {name: each for name, each in failure.values.items() if not isinstance(each, str | bool)}
    free = {
        name: value
        for name, value in numbers.items()
        if value >= 0
        and not _stands_beside(name, _DIFFERENCE, _DIFFERENCE, failure)
        and not _stands_beside(name, rf"\d[fF]?\s*{_ORDERING}", rf"{_ORDERING}\s*\.?\d", failure)
    }
    named = {name: value for name, value in free.items() if is_tolerance(name)}
    bounds = named or {
        name: free[name] for name in free if _stands_beside(name, _ORDERING, _ORDERING, failure)
    }
    has_data = any(isinstance(value, float) for name, value in numbers.items() if name not in bounds)
    is_hidden = failure.unreadable or (named and len(named) == 1 and not failure.shows_all_operands)
    if bounds and not has_data and not is_hidden and not (named and len(numbers) > len(named) == 1):
        del bounds[max(bounds, key=lambda name: bounds[name])]  # the check failed, so the error is the larger
    return bounds


def sides_of(failure: Failure) -> tuple[float, ...]:
    """The two closest numbers compared, or a lone one, which is then taken to be the error."""
    floats = {name: value for name, value in compared(failure).items() if isinstance(value, float)}
    is_half_a_pair = len(floats) == 1 and _stands_beside(min(floats), _MINUS, _MINUS, failure)
    is_half_a_pair &= not failure.shows_all_operands
    return () if is_half_a_pair or not all(map(math.isfinite, floats.values())) else _closest(floats.values())


def error_of(failure: Failure) -> float | None:
    sides = sides_of(failure)
    return sides[0] - sides[1] if len(sides) > 1 else next(iter(sides), None) or None


def _closest(values: Iterable[Value]) -> tuple[float, ...]:
    floats = tuple(dict.fromkeys(each for each in values if isinstance(each, float) and math.isfinite(each)))
    pairs = combinations(floats, 2)
    return min(pairs, key=lambda pair: abs(pair[0] - pair[1]) / max(map(abs, pair)), default=floats)


def _stands_beside(name: str, before: str, after: str, failure: Failure) -> bool:
    """With nothing between, so that the `b` of `fabs(a - b) < c` is beside only the minus."""
    word = rf"(?<![\w.\[]){re.escape(name)}(?![\w\[(.])"
    return bool(re.search(rf"{before}\s*{word}|{word}\s*{after}", failure.expression or ""))
