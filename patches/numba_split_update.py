"""Makes all threads of a Numba kernel read their neighbours' values before any writes its own.

Matches: one statement that reads another element of the array that it writes, as in a scan or a stencil.
Does: computes the new value into a variable, waits, stores it, and waits again.
Why: a neighbour may already have stored its new value. No barrier outside the statement can prevent that.
"""

import ast
from collections.abc import Iterator

from kbisect.rules import Edit, Problem

COST = 30
HANDLES = ("race",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place in problem.numba_statements:
        is_guard = place.is_plain_if and len(place.body) == 1
        change, guard = (place.body[0], place) if is_guard else (place, place.guard)
        if not (parts := _parts(change.tree)):
            continue
        element, name, whole = change.text_of(parts[0]), place.unused_name("updated"), guard or place
        halves = (f"{name} = {ast.unparse(parts[1])}", f"{element} = {name}")
        compute, store = (guard.with_body([each]) if guard else each for each in halves)
        below = whole.block[whole.block.index(whole) + 1 :]
        for barrier in problem.barriers(place):
            after = [] if below and below[0].is_barrier else [barrier]
            yield whole.replace([compute, barrier, store, *after])


def _parts(change: ast.stmt) -> tuple[ast.Subscript, ast.expr] | None:
    """The element that is written, and its new value."""
    match change:
        case ast.AugAssign(ast.Subscript() as element, operator, operand):
            value: ast.expr = ast.BinOp(element, operator, operand)
        case ast.Assign([ast.Subscript() as element], value):
            pass
        case _:
            return None
    read = {
        ast.unparse(each)
        for each in ast.walk(value)
        if isinstance(each, ast.Subscript) and ast.unparse(each.value) == ast.unparse(element.value)
    }
    return (element, value) if read - {ast.unparse(element)} else None
