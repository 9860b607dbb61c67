"""Which value can stand in for a missing one: that which every sum, maximum or minimum behind it ignores."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from kbisect.repair.terms import COMPARISONS, Term


class Fill(StrEnum):
    ZERO = "zero"
    LEAST = "least"
    GREATEST = "greatest"
    ONE = "one"
    ANY = "any"  # nothing gathers the value


@dataclass(frozen=True)
class Assignment:
    """`target` is as `name_of` gives it. It is empty for a statement that only has an effect."""

    target: str
    value: Term
    combines: str = ""  # as `+` for `+=`


class _Magnitude(float):
    """A zero among numbers that are never negative."""


_VALUES = {Fill.ZERO: 0.0, Fill.LEAST: -math.inf, Fill.GREATEST: math.inf, Fill.ONE: 1.0}
_IDENTITIES = {"+": 0, "-": 0, "|": 0, "^": 0, "or": 0, "*": 1, "max": -math.inf, "min": math.inf}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_PAIRWISE = re.compile(r"(?:__h|f|u|ull|ll)?(max|min)(?:imum|f)?", re.I)
_GATHERS = re.compile(
    r"reduc|scan|atomic|^(cum)?(sum|prod)|^(arg)?(max|min)$|^dot|sum$|(warp|block)\w*(max|min)", re.I
)
_KEEPS = re.compile(
    r"__shfl\w*|shfl\w*|__ldg|\w*2(float|half)\w*|to|cast|trans|reshape|broadcast_to|expand_dims|sqrtf?"
)
_FUNCTIONS: dict[str, Callable[[float], float]] = {
    r"_*h?exp2?f?": math.exp,
    r"_*[fh]?absf?": lambda value: abs(value) or _Magnitude(),
}


def fill_for(seed: Term | str, code: Sequence[Assignment]) -> Fill | None:
    """For one expression, or for all that a variable or an array holds. Nothing if no value is harmless."""
    for fill, value in _VALUES.items():
        flow = _Flow(seed, value)
        for each in code:
            flow.run(each)
        if all(flow.verdicts):
            return fill if flow.verdicts else Fill.ANY
    return None


def operation_of(term: Term) -> str:
    """Its operator, with `max` and `min` however they are spelt."""
    if term.kind == "call" and len(term.parts) == 2 and (found := _PAIRWISE.fullmatch(term.label)):
        return found[1].lower()
    if term.kind == "select" and (test := term.parts[0]).kind in COMPARISONS:
        compared, chosen = ([each.text for each in pair] for pair in (test.parts, term.parts[1:]))
        if sorted(compared) == sorted(chosen):
            return "max" if (test.kind[0] == ">") == (compared == chosen) else "min"
    return term.kind


def name_of(term: Term) -> str:
    """Of a variable, or as `a[]` of the array that an element is in."""
    if term.kind == "cast":
        return name_of(term.parts[0])
    return f"{term.parts[0].text}[]" if term.kind == "element" else term.text


class _Flow:
    """Follows one value through the code, top to bottom. None is for what it does not reach."""

    def __init__(self, seed: Term | str, value: float) -> None:
        self._seed, self._value = seed, value
        self._holds: dict[str, float] = {seed: value} if isinstance(seed, str) else {}
        self.verdicts: list[bool] = []

    def run(self, step: Assignment) -> None:
        target, how, news = step.target, step.combines, [step.value]
        if not how and operation_of(step.value) in _IDENTITIES:
            operands = step.value.parts[-2:]
            if own := [each for each in operands if name_of(each) == target]:
                how, news = operation_of(step.value), [each for each in operands if each is not own[0]]
        old, new = self._holds.get(target), self._of(news[0]) if news else None
        is_gathered = old is not None and (target == self._seed or any(map(self._is_like_seed, news)))
        if how in _IDENTITIES and (new is not None or is_gathered):
            self._gather(how, old, new)
            self._holds.pop(target, None)
        elif (value := _computed(how, old, new) if how else new) is not None:
            self._holds[target] = value
        elif target != self._seed and not target.endswith("[]"):
            self._holds.pop(target, None)

    def _is_like_seed(self, term: Term) -> bool:
        """Is it another element of the same array?"""
        return (
            isinstance(self._seed, Term) and term.kind == "element" and name_of(term) == name_of(self._seed)
        )

    def _gather(self, how: str, *values: float | None) -> None:
        for value in (each for each in values if each is not None):
            self.verdicts.append(
                value == _IDENTITIES.get(how) or (how == "max" and isinstance(value, _Magnitude))
            )

    def _of(self, term: Term) -> float | None:
        if isinstance(self._seed, Term) and term.node is not None and term.node == self._seed.node:
            return self._value
        if term.kind == "element":
            is_result = term.parts[-1].kind == "number" and name_of(term) != self._seed
            return None if is_result else self._holds.get(name_of(term))
        if term.kind in ("name", "unknown", "counter", "array") or not term.parts:
            name = term.text.removeprefix("&")
            return self._holds.get(name, self._holds.get(f"{name}[]"))
        if term.kind == "+" and term.parts[0].has("array") and not term.parts[0].has("element"):
            return self._of(term.parts[0])  # an address
        values = [self._of(each) for each in term.parts]
        if all(each is None for each in values):
            return None
        return self._combined(term, values)

    def _combined(self, term: Term, values: list[float | None]) -> float | None:
        how = operation_of(term)
        if how in ("cast", "spread") or (how == "call" and _KEEPS.fullmatch(term.label)):
            return values[0]
        if how == "neg":
            return _computed("-", 0.0, values[0])
        if how in ("max", "min") and (limit := _literal_in(term.parts[-2:])) is not None:
            known = next(each for each in values[-2:] if each is not None)
            return max(known, limit) if how == "max" else min(known, limit)
        if how in ("max", "min"):
            self._gather(how, *values[-2:])
            return None
        if how == "select":  # a condition on the place is a mask, which throws the value away
            return None if values[0] is None and term.parts[0].has(*COMPARISONS) else math.nan
        if how != "call":
            is_square = how == "*" and values == [0, 0]
            return _Magnitude() if is_square else _computed(how, values[0], values[-1])
        if _GATHERS.search(term.label):
            self._gather(_gathering(term), *values[: 2 if term.label.startswith("dot") else None])
            return None
        functions = (each for pattern, each in _FUNCTIONS.items() if re.fullmatch(pattern, term.label))
        return next(functions, lambda _: math.nan)(values[0] if values[0] is not None else math.nan)


def _literal_in(operands: Sequence[Term]) -> float | None:
    """As in `max(x, 0.0f)`, which clamps one value and gathers none."""
    found = (re.fullmatch(r"(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)f?", each.text) for each in operands)
    return next((float(each[1]) for each in found if each), None)


def _gathering(call: Term) -> str:
    """By its name, or by the functor that it is given."""
    words = " ".join(
        [call.label, *(each.text for each in call.parts[1:] if "(" in each.text and not each.has("element"))]
    ).lower()
    patterns = {"max": "max|greater", "min": "min|less", "*": "prod|multipl", "?": "exch|xchg|cas|and$"}
    return next((how for how, pattern in patterns.items() if re.search(pattern, words)), "+")


def _computed(how: str, left: float | None, right: float | None) -> float | None:
    """Any other factor is taken to be positive, as a scale is."""
    if left is None and right is None:
        return None
    if how not in _ARITHMETIC:
        return math.nan
    known = next(each for each in (left, right) if each is not None)
    absorbs = math.isinf(known) or (known == 0 and (how == "*" or (how == "/" and left is not None)))
    if (left is not None and right is not None) or absorbs:
        with suppress(ZeroDivisionError):
            result: float = _ARITHMETIC[how](1.0 if left is None else left, 1.0 if right is None else right)
            return result
    return math.nan
