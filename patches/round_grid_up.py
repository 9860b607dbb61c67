"""Rounds a grid up, so that the last elements get a block too.

Matches: a failure after a launch whose grid is an argument divided by the block's size, with a remainder.
Does: rounds that division up, in C++ or in Python.
Why: a division of integers rounds down, and then no thread is started for the remainder.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kbisect.rules import Edit, Expression, LaunchSite, Problem

if TYPE_CHECKING:
    from kbisect.rules import HostStatement

COST = 10
HANDLES = ("wrong-result", "rejected")


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if (site := problem.launch_site) and not problem.is_test(site.place):
        yield _in_cpp(problem, site)
    elif (chain := problem.python_chain(problem.launch.stack())) and not problem.is_test(chain[0]):
        yield _in_python(problem, chain[0])


def _is_cut_short(problem: Problem, total: int, divisor: int | None) -> bool:
    sides = zip(problem.launch.grid, problem.launch.block, strict=True)
    return any(grid * (divisor or block) < total < (grid + 1) * (divisor or block) for grid, block in sides)


def _in_cpp(problem: Problem, site: LaunchSite) -> list[Edit]:
    """All its axes, though only one may have a remainder at this size."""
    passed = {each.bare.compact: given.value for each, given in site.arguments if not given.allocation}
    divisions = list(_divisions(site, passed))
    edits, is_short = [], False
    for division, total in divisions:
        count, size = division.operands[0], division.operands[-1]
        values = problem.values(site.place.at(division.node))
        is_short |= _is_cut_short(problem, total, values.term(size).value if values else None)
        edits.append(site.place.editor.replace_text(count.node, f"({count.bare} + {size} - 1)"))
    return edits if is_short else []


def _divisions(site: LaunchSite, passed: dict[str, int]) -> Iterator[tuple[Expression, int]]:
    """Each with the value of its dividend. They may be in a helper of the same file."""
    place = site.place
    for source in (place.at(each.node) for each in site.sources_of(site.configuration[0])):
        scopes = [(source, passed)]
        for call in source.expressions("call_expression"):
            for helper in place.at(place.source.root).find("function_definition"):
                if helper.signature[0] == call.operator:
                    given = zip(helper.signature[1], call.operands, strict=False)
                    scopes.append(
                        (
                            helper,
                            {name: passed[each.compact] for name, each in given if each.compact in passed},
                        )
                    )
        for scope, known in scopes:
            for each in scope.expressions("binary_expression"):
                if each.operator == "/" and (dividend := each.operands[0].bare.compact) in known:
                    yield each, known[dividend]


def _in_python(problem: Problem, launch: HostStatement) -> list[Edit]:
    grids = [each.func.slice for each in launch.calls if isinstance(each.func, ast.Subscript)]
    grids = [
        each.elts[0] if isinstance(each, ast.Tuple) and not problem.triton_body else each for each in grids
    ]
    parts = [(launch, each) for each in grids or [one.args[0] for one in launch.calls if len(one.args) == 3]]
    for at, part in parts:  # which grows
        names = (each.id for each in ast.walk(part) if isinstance(each, ast.Name))
        above = (one for name in names for one in at.definitions(name)[:1] if one.line < at.line)
        parts += [(one, one.assignment[1]) for one in above if one.assignment]
    changes: dict[HostStatement, dict[ast.expr, str]] = {}
    for at, part in parts:
        for each in ast.walk(part):
            if (
                isinstance(each, ast.BinOp)
                and isinstance(each.op, ast.FloorDiv)
                and not isinstance(each.left, ast.BinOp)
            ):
                count, size = at.text_of(each.left), at.text_of(each.right)
                triton = at.name_for("triton")
                rounded = f"{triton}.cdiv({count}, {size})" if triton else f"({count} + {size} - 1) // {size}"
                if triton or not isinstance(each.right, ast.BinOp):
                    changes.setdefault(at, {})[each] = rounded
    sizes = [
        None,
        *map(int, re.findall(r"=(\d+)", problem.launch.kernel.signature if problem.launch.kernel else "")),
    ]
    totals = [each.value for each in problem.launch.arguments() if not each.allocation]
    if not any(_is_cut_short(problem, total, size) for total in totals for size in sizes):
        return []
    return launch.rewrite({at: [at.with_text(parts)] for at, parts in changes.items()}) if changes else []
