"""Expressions of C++ and of Python in one form, with what a launch tells of their values."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import product
from math import inf, prod

Span = tuple[float, float]  # the least and the greatest value
Sum = dict[tuple[str, ...], int]  # the factor of each product of names

ANY: Span = (-inf, inf)
COMPARISONS = ("<", "<=", ">", ">=")
_VARYING = ("lane", "block", "counter", "element", "unknown")
_SEE_THROUGH = ("name", "cast", "spread")
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


@dataclass(frozen=True)
class Term:
    """`kind` is an operator, or one of these:

    number, given   a literal, and any other constant of the kernel or the block's shape
    argument        a number that the launch passes
    array           a pointer or an array. `span` is of its indices, if they are known
    lane, block     a thread's place, and a block's
    counter         a loop's variable, of the start and the end of its loop
    name            a variable, of its value
    element         of an array and its indices
    call, cast, select, spread (as by `[:, None]`), and, or, not, neg, unknown
    """

    kind: str
    text: str
    parts: tuple[Term, ...] = ()
    span: Span = ANY
    label: str = ""  # of a call the function, of a spread the brackets, and otherwise what tells leaves apart
    sides: tuple[Term, ...] = ()  # of an array that declares them
    node: object = field(default=None, compare=False, repr=False)  # in the syntax tree

    @cached_property
    def within(self) -> tuple[Term, ...]:
        """Itself and all that it is made of, through variables too."""
        found = {id(self): self}
        for part in self.parts:
            found |= {id(each): each for each in part.within}
        return tuple(found.values())

    def has(self, *kinds: str) -> bool:
        return any(each.kind in kinds for each in self.within)

    @property
    def varies(self) -> bool:
        return self.has(*_VARYING)

    @property
    def core(self) -> Term:
        return self.parts[0].core if self.kind in _SEE_THROUGH else self

    @property
    def enclosed(self) -> str:
        """Its text, safe to put beside any operator."""
        return self.text if re.fullmatch(r"[\w.:]+(\([^()]*\)|\[[^][]*\])*", self.text) else f"({self.text})"

    @property
    def compared(self) -> str:
        """Its text, safe to put beside `<`."""
        return self.text if self.kind in ("+", "-", "*", "/", "%") else self.enclosed

    @property
    def checks(self) -> list[Check]:
        """The comparisons that follow from its being true."""
        return list(checks_in(self))

    @property
    def is_conjunction(self) -> bool:
        """Does it say no more than those?"""
        core = self.core
        return (
            all(each.is_conjunction for each in core.parts)
            if core.kind in ("and", "&")
            else core.kind in COMPARISONS
        )

    @cached_property
    def value(self) -> int | None:
        """If it is the same in all threads."""
        low, high = span_of(self)
        return int(low) if low == high and abs(low) != inf else None

    @cached_property
    def sum(self) -> Sum:
        """Multiplied out. Equal for terms that are equal in every launch of this shape."""
        kind, parts = self.kind, self.parts
        if kind in _SEE_THROUGH:
            return parts[0].sum
        if not self.has("argument", "array", *_VARYING) and self.value is not None:
            return {(): self.value} if self.value else {}
        if kind in ("+", "-"):
            return added(parts[0].sum, parts[1].sum, 1 if kind == "+" else -1)
        if kind == "neg":
            return added({}, parts[0].sum, -1)
        if kind == "<<" and parts[1].kind == "number" and parts[1].value in range(63):
            return added({}, parts[0].sum, 1 << (parts[1].value or 0))
        if kind == "*" and len(parts[0].sum) * len(parts[1].sum) <= 256:
            pairs = product(parts[0].sum.items(), parts[1].sum.items())
            return reduce(added, ({tuple(sorted(a + b)): x * y} for (a, x), (b, y) in pairs), {})
        inner = [sorted(each.sum.items()) for each in parts if kind != "counter"]
        label = self.text if kind == "array" else self.label or (kind if parts else self.text)
        return {(f"{'~' * self.varies}{label}{hash(repr(inner)) if inner else ''}",): 1}


@dataclass(frozen=True)
class Check:
    """A comparison that holds, as `small < large`, or as `small <= large`."""

    small: Term
    large: Term
    is_strict: bool
    source: Term

    @cached_property
    def excess(self) -> Sum:
        """Which is never positive."""
        return added(added(self.small.sum, self.large.sum, -1), {(): int(self.is_strict)})


def number(value: int) -> Term:
    return Term("number", str(value), span=(value, value))


def joined(operator: str, left: Term, right: Term) -> Term:
    is_sum = operator in "+-"
    first = left.compared if is_sum else left.enclosed
    second = right.text if is_sum and right.kind in ("*", "/", "%") else right.enclosed
    return Term(operator, f"{first} {operator} {second}", (left, right))


def added(one: Sum, other: Sum, factor: int = 1) -> Sum:
    total = Counter(one)
    for names, count in other.items():
        total[names] += factor * count
    return {names: count for names, count in total.items() if count}


def varying_part(total: Sum) -> Sum:
    return {names: count for names, count in total.items() if any(each[0] == "~" for each in names)}


def checks_in(condition: Term, holds: bool = True) -> Iterator[Check]:
    """The comparisons that follow from its being true, or false."""
    core = condition.core
    if core.kind == "not":
        yield from checks_in(core.parts[0], not holds)
    elif core.kind in (("and", "&") if holds else ("or", "|")):
        for part in core.parts:
            yield from checks_in(part, holds)
    elif core.kind in COMPARISONS:
        kind = core.kind if holds else _OPPOSITES[core.kind]
        small, large = core.parts if kind[0] == "<" else reversed(core.parts)
        yield Check(small, large, "=" not in kind, core)


def span_of(term: Term, checks: Sequence[Check] = ()) -> Span:
    """Where these checks hold. It may be wider than the truth."""
    known: dict[int, Span] = {}

    def of(each: Term) -> Span:
        if id(each) not in known:
            span = _combined(each, [of(part) for part in each.parts])
            known[id(each)] = _narrowed(each, span, checks) if checks and each.varies else span
        return known[id(each)]

    return of(term)


def uniform_value(total: Sum, terms: Sequence[Term]) -> int | None:
    """Of a sum whose names all come from these terms."""
    values = {names[0]: each.value for one in terms for each in one.within for names in _lone_name(each)}
    factors = [[values.get(name) for name in names] for names in total]
    if any(None in each for each in factors):
        return None
    return sum(
        count * prod(filter(None, each)) * (0 not in each)
        for count, each in zip(total.values(), factors, strict=True)
    )


def _lone_name(term: Term) -> list[tuple[str, ...]]:
    return [names for names, count in term.sum.items() if len(term.sum) == len(names) == count == 1]


def _narrowed(term: Term, span: Span, checks: Sequence[Check]) -> Span:
    low, high = span
    for check in checks:
        for sign in (1, -1):
            rest = added(check.excess, term.sum, -sign)
            if not varying_part(rest) and (gap := uniform_value(rest, (term, check.source))) is not None:
                low, high = (low, min(high, -gap)) if sign == 1 else (max(low, gap), high)
        if check.small.sum == term.sum:
            high = min(high, span_of(check.large)[1] - check.is_strict)
        elif check.large.sum == term.sum:
            low = max(low, span_of(check.small)[0] + check.is_strict)
    return low, high


def _combined(term: Term, spans: Sequence[Span]) -> Span:
    kind = term.label if term.kind == "call" else term.kind
    match kind, spans:
        case "name" | "cast" | "spread", [inner]:
            return inner
        case "neg", [(low, high)]:
            return -high, -low
        case "+", [(a, b), (c, d)]:
            return a + c, b + d
        case "-", [(a, b), (c, d)]:
            return a - d, b - c
        case "*", [one, other]:
            corners = [x * y if x and y else 0 for x, y in product(one, other)]
            return min(corners), max(corners)
        case "<<", [(a, b), (c, d)] if c == d and 0 <= c < 63:
            return a * 2**c, b * 2**c
        case ">>", [(a, b), (c, d)] if c == d and 0 <= c < 63:
            return _quotient(a, 2**c), _quotient(b, 2**c)
        case "/" | "cdiv", [(a, b), (c, d)] if c == d > 0:
            up = (c - 1) * (kind == "cdiv")
            return _quotient(a + up, c), _quotient(b + up, c)
        case "%", [(a, b), (c, d)] if c == d > 0:
            return (a % c, a % c) if a == b >= 0 else (0, min(b, c - 1) if a >= 0 else c - 1)
        case "&", [(a, b), (c, d)] if c == d >= 0:
            return (int(a) & int(c),) * 2 if a == b else (0, c)
        case "min" | "minimum", [(a, b), (c, d)]:
            return min(a, c), min(b, d)
        case "max" | "maximum", [(a, b), (c, d)]:
            return max(a, c), max(b, d)
        case "select", [_, (a, b), (c, d)]:
            return min(a, c), max(b, d)
    return ANY if term.kind == "array" else term.span


def _quotient(value: float, divisor: float) -> float:
    return value if abs(value) == inf else value // divisor
