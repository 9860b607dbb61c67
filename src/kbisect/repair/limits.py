"""The bounds that an access lacks, with their limits from the values that its launch was given.

An index is cut into axes, as `row * width + column` has two. The room for each is the next one's stride or
the array's length, and its limit is the argument that equals that room.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations_with_replacement
from math import inf, prod

from kbisect.repair.terms import Check, Term, added, joined, number, span_of, uniform_value, varying_part

_STRIDE = re.compile(r"stride|pitch|^ld[a-z]?$|^s_", re.I)


@dataclass(frozen=True)
class Bound:
    """`index < limit`, or `index >= limit` if it `is_lower`."""

    index: Term
    limit: Term
    is_lower: bool = False
    is_broken: bool = True  # in this launch, and not only at other sizes

    def __str__(self) -> str:
        return f"{self.index.compared} {'>=' if self.is_lower else '<'} {self.limit.compared}"

    @property
    def opposite(self) -> str:
        return f"{self.index.compared} {'<' if self.is_lower else '>='} {self.limit.compared}"

    @property
    def check(self) -> Check:
        return joined(">=" if self.is_lower else "<", self.index, self.limit).checks[0]

    def is_about(self, term: Term) -> bool:
        """Does the term take the same values, but for what is the same in all threads?"""
        return varying_part(self.index.sum) == varying_part(term.sum)


@dataclass(frozen=True)
class Setting:
    """What is known at one access."""

    holding: Sequence[Check]
    elsewhere: Sequence[Check]  # all that its function makes
    numbers: Sequence[Term]  # in sight
    constants: Sequence[Term]
    is_used: Callable[[str], bool]
    neighbours: Sequence[Term] = ()  # the function's other indices into the same array
    strides: Sequence[Term] = ()  # of all its function's indices


@dataclass(frozen=True)
class Axis:
    index: Term
    strides: tuple[Term, ...]

    @property
    def stride(self) -> int | None:
        values = [each.value for each in self.strides]
        return prod(filter(None, values)) if all(values) else None


def array_of(address: Term) -> Term | None:
    return next((each for _, _, each in _pieces(address, False) if each.kind == "array"), None)


def axes_of(address: Term, constants_part: bool = False) -> list[Axis]:
    """The widest stride first. Only if `constants_part` them is a constant a stride."""
    groups: dict[object, tuple[tuple[Term, ...], list[tuple[int, Term]]]] = {}
    pieces = [each for each in _pieces(address, constants_part) if each[2].kind != "array" and each[2].sum]
    rows = sorted((strides for strides, _, _ in pieces if strides), key=len, reverse=True)
    for strides, sign, piece in (_in_rows(each, rows) for each in pieces):
        key = repr(sorted(_product(strides).sum.items()))
        groups.setdefault(key, (strides, []))[1].append((sign, piece))
    axes = [Axis(_total(pieces), strides) for strides, pieces in groups.values()]
    return sorted(axes, key=lambda each: (-(each.stride or 0), -len(each.strides)))


def missing_bounds(address: Term, length: int, setting: Setting) -> list[Bound]:
    """For a pointer to that many elements. Nothing unless the limits of all that are broken can be told."""
    summands = [(sign, each) for _, sign, each in _pieces(address, None) if each.kind != "array" and each.sum]
    readings = [axes_of(address, True), by_arguments := axes_of(address)]
    # If each axis has its check and it overruns all the same, a number that it was given is wrong.
    moving = [each.index for each in by_arguments if each.index.varies]
    if len(moving) < 2 or not all(_is_limited(each, setting.holding) for each in moving):
        readings.append([Axis(_total(summands), ())])
    found = [each for axes in readings if (each := _bounds(axes, length, setting)) is not None]
    return max(found, key=lambda bounds: any(each.is_broken for each in bounds), default=[])


def bounds_within(indices: Sequence[Term], sides: Sequence[Term], setting: Setting) -> list[Bound]:
    """For an array that declares its sides. Only those that are known to be broken, if their values are."""
    bounds = []
    for index, side in zip(indices, sides, strict=False):
        if index.has("element", "unknown") or not index.has("lane"):
            continue
        low, high = span_of(index, setting.holding)
        if (side.value is None and not _is_limited(index, setting.holding)) or (
            side.value is not None and inf > high >= side.value
        ):
            bounds.append(Bound(index, side))
        bounds += [_lower(index)] * (-inf < low < 0)
    return bounds


def _bounds(axes: Sequence[Axis], length: int, setting: Setting) -> list[Bound] | None:
    bounds: list[Bound] = []
    taken: list[Term] = []
    for outer, axis in zip([None, *axes], axes, strict=False):
        index, above = axis.index, outer.stride if outer else length
        if not axis.stride or not above:
            return None
        room, (low, high) = above // axis.stride, span_of(index, setting.holding)
        if index.has("element", "unknown") or not index.varies:
            continue
        bounds += [_lower(index)] * (-inf < low < 0)
        is_broken = high >= room
        is_tile = index.has("lane") and not _is_limited(index, setting.holding) and not _is_clamped(index)
        if not is_broken and not is_tile:
            continue
        found = _limits(axis, outer, room, high, setting, taken)
        if len(found) > 1 or (is_broken and not found and high < inf):
            return None
        if found and (is_broken or found[0].limit.has("argument")):
            bounds.append(replace(found[0], is_broken=is_broken))
            taken.append(found[0].limit)
    return bounds


def _limits(
    axis: Axis, outer: Axis | None, room: int, high: float, setting: Setting, taken: Sequence[Term]
) -> list[Bound]:
    """Those with the best evidence. Several are a tie, which the run cannot decide."""
    index = axis.index
    # A check against `n - 1` is more often for the last element than for the end.
    own = sorted(_authors(index, room, setting), key=lambda each: each.limit.value != room)
    if plain := [each for each in own if each.limit.value == room or each.limit.kind in ("argument", "name")]:
        return plain[:1]
    for_others = [
        *taken,
        *(each for check in setting.elsewhere for each in _sides(check, index)),
        *setting.strides,
    ]
    free = [each for each in setting.numbers if all(each.sum != other.sum for other in for_others)]
    spare = [each for each in free if not setting.is_used(each.text)]
    loops = [one for check in setting.holding if _is_of_a_loop_in(check, index) for one in check.large.within]
    steps = [_product([each for each in outer.strides if each not in axis.strides])] if outer else []
    pairs = [
        joined("*", *each)
        for each in combinations_with_replacement(setting.numbers, 2)
        if min(one.value or 0 for one in each) > 1
    ]
    tile = sum(span_of(each)[1] + 1 for each in index.within if each.kind == "lane")
    # A grid is rounded up from its limit, which may be less than a row that is padded.
    covered = [each for each in spare if high - tile < (each.value or 0) <= min(room, high + 1)]
    named = [each for each in setting.numbers if not _STRIDE.search(each.text)]
    ranks = [
        [each for each in named if any(each.sum == one.sum for one in loops)],
        [
            each
            for each in steps
            if not _STRIDE.search(each.text) and not any(one.value != room for one in covered)
        ],
        [each for each in spare if each in named],
        [each for each in free if each in named],
        named if not outer else [],
        [each for each in pairs if not _STRIDE.search(each.text)] if not covered else [],
    ]
    for rank in ranks:
        if equal := _distinct([each for each in rank if each.value == room]):
            return [Bound(index, each) for each in equal]
    if shifted := _shifted(index, room, setting) or own[:1]:
        return shifted
    last = covered or [
        each
        for each in setting.constants
        if each.value == room and all(each.text != one.text for one in taken)
    ]
    return [Bound(index, each) for each in _distinct(last)]


def _authors(index: Term, room: int, setting: Setting) -> Iterator[Bound]:
    """From what the function itself compares this index with."""
    for check in setting.elsewhere:
        if (
            not check.is_strict
            or varying_part(check.excess) != varying_part(index.sum)
            or not _is_in_sight(check.large, setting)
        ):
            continue
        gap = uniform_value(added(index.sum, check.excess, -1), (index, check.source))
        if check.large.varies or check.large.value is None:
            continue
        if check.large.value == room:
            yield Bound(index, check.large)
        elif gap is not None and gap < room and check not in setting.holding:
            yield Bound(check.small if check.small.sum != index.sum else index, check.large)


def _is_in_sight(limit: Term, setting: Setting) -> bool:
    if limit.kind in ("name", "argument"):
        return not limit.has("argument") or any(each.text == limit.text for each in setting.numbers)
    return all(_is_in_sight(each, setting) for each in limit.parts)


def _shifted(index: Term, room: int, setting: Setting) -> list[Bound]:
    """Offsets have one more element than there are rows, and are read at `i` and at `i + 1`."""
    alike = [each for each in (index, *setting.neighbours) if set(added(each.sum, index.sum, -1)) <= {()}]
    alike.sort(key=lambda each: each.sum.get((), 0))
    first, reach = alike[0], alike[-1].sum.get((), 0)
    if first.sum.get((), 0) or not reach:
        return []
    return [
        Bound(first, each)
        for each in _distinct([each for each in setting.numbers if each.value == room - reach])
    ]


def _sides(check: Check, index: Term) -> list[Term]:
    """The numbers with which it limits some other index."""
    is_other = varying_part(check.excess) and varying_part(check.excess) != varying_part(index.sum)
    return [each for each in check.large.within if each.kind == "argument"] if is_other else []


def _is_of_a_loop_in(check: Check, index: Term) -> bool:
    return check.small.kind == "counter" and any(each.label == check.small.label for each in index.within)


def _is_limited(index: Term, checks: Sequence[Check]) -> bool:
    return any(varying_part(each.excess) == varying_part(index.sum) for each in checks)


def _is_clamped(index: Term) -> bool:
    return index.core.kind not in ("+", "-", "lane", "counter")


def _distinct(terms: Sequence[Term]) -> list[Term]:
    """A variable that only repeats an argument is no rival of it."""
    first: dict[object, Term] = {}
    for each in terms:
        first.setdefault(repr(each.sum) if each.has("argument") else each.text, each)
    return list(first.values())


def _lower(index: Term) -> Bound:
    """An unsigned difference is never below zero."""
    if index.kind == "-" and index.parts[0].varies:
        return Bound(index.parts[0], index.parts[1], is_lower=True)
    return Bound(index, number(0), is_lower=True)


_Piece = tuple[tuple[Term, ...], int, Term]  # its strides, its sign and itself


def _pieces(term: Term, constants_part: bool | None) -> list[_Piece]:
    """The summands. With None, a product stays whole."""
    parts = term.parts
    if term.kind in ("+", "-"):
        right = [
            (strides, sign if term.kind == "+" else -sign, each)
            for strides, sign, each in _pieces(parts[1], constants_part)
        ]
        return _pieces(parts[0], constants_part) + right
    if term.kind in ("name", "cast", "spread"):
        inner = _pieces(parts[0], constants_part)
        if term.kind == "spread":
            return [(strides, sign, _spread(each, term.label)) for strides, sign, each in inner]
        if any(strides or each.kind == "array" for strides, _, each in inner) or term.kind == "cast":
            return inner
    factors = _factors(term) if constants_part is not None else []
    if len(factors) > 1 and len(varying := [each for each in factors if each.varies]) == 1:
        index, inner = varying[0], _pieces(varying[0], constants_part)
        wide = [each for each in factors if not each.varies and each.has("argument")]
        fixed = [each for each in factors if not each.varies and not each.has("argument")]
        is_tile = constants_part and index.has("lane") and index.has("block")
        if is_tile or any(strides for strides, _, _ in inner):
            return [((*strides, *wide, *fixed), sign, each) for strides, sign, each in inner]
        if wide:
            return [(tuple(wide), sign, _product((each, *fixed))) for _, sign, each in inner]
    return [((), 1, term)]


def _in_rows(piece: _Piece, rows: Sequence[tuple[Term, ...]]) -> _Piece:
    """In `a[y * width + x - width]`, the last summand is a step in `y`."""
    strides, sign, term = piece
    for row in rows if not strides and not term.varies else ():
        rest = [each for each in _factors(term) if all(each.sum != one.sum for one in row)]
        if len(rest) + len(row) == len(_factors(term)) and _product(row).has("argument"):
            return row, sign, _product(rest)
    return piece


def _factors(term: Term) -> list[Term]:
    return [one for part in term.parts for one in _factors(part)] if term.kind == "*" else [term]


def _spread(term: Term, brackets: str) -> Term:
    return Term("spread", term.enclosed + brackets, (term,), label=brackets) if term.has("lane") else term


def _total(pieces: Sequence[tuple[int, Term]]) -> Term:
    (sign, first), *rest = sorted(pieces, key=lambda each: -each[0]) or [(1, number(0))]
    start = first if sign > 0 else Term("neg", f"-{first.enclosed}", (first,))
    return reduce(lambda total, each: joined("+" if each[0] > 0 else "-", total, each[1]), rest, start)


def _product(factors: Sequence[Term]) -> Term:
    return reduce(lambda left, right: joined("*", left, right), factors) if factors else number(1)
