"""Makes an update of one element by many threads of a Numba kernel atomic.

Matches: `a[i] += v`, `a[i] = a[i] + v`, `a[i] = max(a[i], v)` or `if v > a[i]: a[i] = v`, racing with itself.
Does: calls cuda.atomic.add, cuda.atomic.max or the like.
Why: two threads that load the same old value both store to it, and one update is lost.
"""

import ast
from collections.abc import Iterator

from kbisect.rules import Edit, Problem

COST = 15
HANDLES = ("race",)

_ATOMICS = {ast.Add: "add", ast.Sub: "sub", ast.BitOr: "or_", ast.BitAnd: "and_", ast.BitXor: "xor"}

Update = tuple[str | None, ast.expr, ast.expr]  # the atomic, the element and the operand


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if not problem.has_rival_writes:
        return
    for statement in (each for place in problem.numba_statements for each in (place, *place.around[:1])):
        for atomic, element, operand in _updates(statement.tree):
            if atomic and isinstance(element, ast.Subscript) and not _names(element.value) & _names(operand):
                array, index, value = map(statement.text_of, (element.value, element.slice, operand))
                index = ast.unparse(element.slice) if isinstance(element.slice, ast.Tuple) else index
                yield statement.replace([f"{statement.cuda}.atomic.{atomic}({array}, {index}, {value})"])


def _updates(change: ast.stmt) -> Iterator[Update]:
    match change:
        case ast.AugAssign(element, operator, operand):
            yield _ATOMICS.get(type(operator)), element, operand
        case ast.Assign([element], ast.BinOp(old, operator, operand)) if _same(element, old):
            yield _ATOMICS.get(type(operator)), element, operand
        case ast.Assign([element], ast.Call(ast.Name("max" | "min" as name), [first, second])):
            yield from (
                (name, element, new) for old, new in ((first, second), (second, first)) if _same(element, old)
            )
        case ast.If(
            ast.Compare(left, [ast.Gt() | ast.GtE() | ast.Lt() | ast.LtE() as order], [right]),
            [ast.Assign([element], new)],
            [],
        ):
            larger, smaller = (left, right) if isinstance(order, (ast.Gt, ast.GtE)) else (right, left)
            if _same(larger, new) and _same(smaller, element):
                yield "max", element, new
            elif _same(larger, element) and _same(smaller, new):
                yield "min", element, new


def _names(node: ast.expr) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _same(first: ast.expr, second: ast.expr) -> bool:
    return ast.unparse(first) == ast.unparse(second)
