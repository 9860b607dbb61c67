"""Checks that a range has elements before its first or its last is read.

Matches: an overrun at `begin` or at `end - 1`, where the two are neighbours in an array of offsets, as for a
row of a sparse matrix.
Does: puts `if (begin < end)` around the read and all that follows from it.
Why: an empty range has no first element. What stands there is the next range's, or lies past the array.
"""

from collections.abc import Iterator
from itertools import permutations

from kbisect.rules import Edit, Place, Problem, Term, Values

COST = 14
HANDLES = ("out-of-bounds",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place in problem.chains[0][:1]:
        if not place.function or not (values := problem.values(place)):
            continue
        indices = [
            values.term(each).parts[-1].sum for each in values.accesses(place) if values.is_at_fault(each)
        ]
        for (begin, first), (end, last) in permutations(_loads_above(place, values), 2):
            is_range = first.parts[0] == last.parts[0] and _plus(first.parts[-1], 1) == last.parts[-1].sum
            stretch = place.with_dependents
            if (
                is_range
                and (first.sum in indices or _plus(last, -1) in indices)
                and not any(each.barrier_calls for each in stretch)
            ):
                yield place.under(f"{begin} < {end}", stretch[-1])


def _loads_above(place: Place, values: Values) -> Iterator[tuple[str, Term]]:
    assert place.function
    for each in place.at(place.function).expressions("init_declarator"):
        if (
            each.node.end_byte <= place.statement.start_byte
            and (value := values.term(each.operands[-1])).kind == "element"
        ):
            yield each.name, value


def _plus(term: Term, step: int) -> dict[tuple[str, ...], int]:
    total = term.sum | {(): term.sum.get((), 0) + step}
    return {names: factor for names, factor in total.items() if factor}
