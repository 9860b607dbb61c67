"""A hazard in a Numba kernel, as a rule sees it. libcst is imported only if there is one."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kbisect.model import Access, Cause
from kbisect.repair.problem import Problem

if TYPE_CHECKING:
    from kbisect.repair.statements import Statement


def statements(problem: Problem) -> list[Statement]:
    """The innermost of each access."""
    return list(
        dict.fromkeys(chain[0] for access in problem.hazard.accesses if (chain := _chain(problem, access)))
    )


def pairs(problem: Problem) -> Iterator[tuple[Statement, Statement]]:
    """Both accesses as statements of one function, the upper first, from the innermost function outward."""
    if len(problem.hazard.accesses) == 2:
        first, second = (_chain(problem, access)[::-1] for access in problem.hazard.accesses)
        for one, other in reversed(list(zip(first, second, strict=False))):
            if one.function is other.function:
                yield (one, other) if one.line <= other.line else (other, one)


def barriers(problem: Problem, place: Statement) -> list[str]:
    """The cheapest first."""
    return [
        f"{place.cuda}.sync{'threads' if scope == 'block' else scope}()"
        for scope in problem.scopes
        if scope != "grid" and problem.hazard.cause == Cause.RACE
    ]


def names_in(node: ast.AST, context: type[ast.expr_context] = ast.expr_context) -> set[str]:
    return {
        each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)
    }


def cut(
    branch: Statement, upper: list[Statement], barrier: Statement | str, lower: list[Statement]
) -> list[Statement | str]:
    """`if c: upper; lower` as two, around a barrier. Nothing if `c` may change on the way."""
    tree = branch.tree
    if not branch.is_plain_if or not isinstance(tree, ast.If):
        return []
    reads_memory = any(isinstance(each, ast.Subscript) for each in ast.walk(tree.test))
    changes = any(names_in(each.tree, ast.Store) & names_in(tree.test) for each in upper)
    if upper and lower and (reads_memory or changes):
        return []
    above, below = ([branch.with_body(half)] if half else [] for half in (upper, lower))
    return [*above, barrier, *below]


def _chain(problem: Problem, access: Access) -> list[Statement]:
    if not (
        frames := [
            each for each in access.frames if problem.may_edit(each.file) and str(each.file).endswith(".py")
        ]
    ):
        return []
    from kbisect.repair.statements import statement_at

    found = (statement_at(str(frame.file), frame.line or 0, access.action) for frame in frames)
    return [each for each in found if each]
