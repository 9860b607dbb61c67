"""Adds the bounds check that a Numba kernel lacks, or corrects one that is off by one.

Matches: an overrun whose index is a thread's place in the grid.
Does: returns early where the index is past the array's shape. If threads have a barrier still to reach, it
checks each statement instead, and gives a missing element the value that a sum, maximum or minimum ignores.
Why: a grid is rounded up to whole blocks, so the last block has threads with no element of their own.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kbisect.rules import Bound, Edit, Fill, Problem

if TYPE_CHECKING:
    from kbisect.rules import NumbaStatement, PythonValues

COST = 12
HANDLES = ("out-of-bounds",)

_VALUES = {Fill.LEAST: '-float("inf")', Fill.GREATEST: 'float("inf")', Fill.ONE: "1"}
_STRICTER = {"<=": "<", ">": ">="}


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for statement in problem.numba_statements[:1] if problem.hazard.space == "global" else ():
        values, body = problem.python_values(statement), statement.in_function
        for check in (
            each for each in values.checks_at(statement) if not each.is_strict and each.small.varies
        ):
            for at in (each for each in body if check.source.node in each.nodes):
                test = check.source.node
                assert isinstance(test, ast.Compare)
                if operator := _STRICTER.get(check.source.kind):
                    text = f"{at.text_of(test.left)} {operator} {at.text_of(test.comparators[0])}"
                    yield at.replace([at.with_text({test: text}).lstrip()])
        if not (bounds := _missing(statement, values)):
            continue
        needs = {
            each: own
            for each in body
            if (own := _missing(each, values)) and any(one.is_about(bounds[0].index) for one in own)
        }
        first = [*next(iter(needs)).around[::-1], next(iter(needs))][0]
        if not any("sync" in ast.unparse(each.tree) for each in body if each.line >= first.line):
            writes = (own for each, own in needs.items() if _stored(each))
            away = " or ".join(each.opposite for each in next(writes, bounds))
            yield first.replace([f"if {away}:\n    return\n", first])
        elif all(texts := {each: _guarded(each, own, values) for each, own in needs.items()}.values()):
            yield statement.rewrite({each: [text] for each, text in zip(needs, texts, strict=True)})


def _elements(statement: NumbaStatement) -> list[ast.Subscript]:
    """Those of the kernel's arguments, a stored one first."""
    found = (
        each
        for each in statement.nodes
        if isinstance(each, ast.Subscript) and isinstance(each.value, ast.Name)
    )
    given = [each for each in found if not statement.definitions(ast.unparse(each.value))]
    return sorted(given, key=lambda each: not isinstance(each.ctx, ast.Store))


def _stored(statement: NumbaStatement) -> bool:
    return any(isinstance(each.ctx, ast.Store) for each in _elements(statement))


def _missing(statement: NumbaStatement, values: PythonValues) -> list[Bound]:
    """One for each index of the whole grid."""
    bounds: dict[str, Bound] = {}
    for each in (
        one for element in _elements(statement) for one in values.missing_bounds(element, statement)
    ):
        if each.index.has("block") or any(one.label.startswith("grid") for one in each.index.within):
            bounds.setdefault(each.index.text, each)
    return list(bounds.values())


def _guarded(statement: NumbaStatement, bounds: list[Bound], values: PythonValues) -> str:
    check, tree = " and ".join(map(str, bounds)), statement.tree
    if not isinstance(tree, ast.Assign) or _stored(statement):
        return f"if {check}:\n    {statement.text_of(tree)}\n" if len(statement.within) == 1 else ""
    if not (fill := values.fill_for(tree.value, statement)):
        return ""
    return statement.with_text(
        {tree.value: f"{statement.text_of(tree.value)} if {check} else {_VALUES.get(fill, 0)}"}
    )
