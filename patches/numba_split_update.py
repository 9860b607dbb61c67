"""Makes all threads of a Numba kernel read their neighbours' values before any writes its own.

Matches: one statement that reads another element of the array that it writes, as in a scan or a stencil.
Does: computes the new value into a variable, waits, stores it, and waits again.
Why: a neighbour may already have stored its new value. No barrier outside the statement can prevent that.
"""

import ast
from collections.abc import Iterator

from kbisect.repair.numba_code import barriers, statements
from kbisect.rules import Edit, Problem

COST = 30


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place in statements(problem):
        change = place.body[0] if len(place.body) == 1 else place
        guards = [each for each in place.outward[:2] if each.is_plain_if and len(each.body) == 1][:1]
        whole = guards[0] if guards else place
        if not (parts := _parts(change.tree)) or (whole is place and change is not place):
            continue
        element, name = change.text_of(parts[0]), place.unused_name("updated")
        compute, store = f"{name} = {ast.unparse(parts[1])}", f"{element} = {name}"
        below = whole.block[whole.block.index(whole) + 1 :]
        for barrier in barriers(problem, place):
            halves = [whole.with_body([each]) if guards else each for each in (compute, store)]
            yield whole.replace(
                [halves[0], barrier, halves[1], *([] if below and below[0].is_barrier else [barrier])]
            )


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
