"""Which block barriers of a Numba kernel only some threads reach."""

import ast
import re
from collections.abc import Iterator

_THREAD = re.compile(r"threadIdx|laneid|grid|atomic")


def adds_divergent_barrier(old: bytes, new: bytes) -> bool:
    before, after = (list(_conditions(ast.parse(each))) for each in (old, new))
    # A loop that has a barrier already is known by its author to turn equally often for all.
    added = [
        each for each in after if each not in before or (each[0] and after.count(each) > before.count(each))
    ]
    return bool(added) and len(after) >= len(before)


def _conditions(module: ast.AST) -> Iterator[tuple[bool, str]]:
    """For each such barrier, whether it is an `if` that keeps threads from it, and what that asks."""
    for function in ast.walk(module):
        if isinstance(function, ast.FunctionDef):
            yield from _conditions_in(function, _varying_names(function), None)


def _conditions_in(
    node: ast.AST, names: set[str], above: tuple[bool, str] | None
) -> Iterator[tuple[bool, str]]:
    match node:
        case ast.If(test) | ast.While(test) | ast.For(iter=test) if _varies(test, names):
            above = isinstance(node, ast.If), ast.unparse(test)
        case ast.Expr(ast.Call(callee)) if above and ast.unparse(callee).endswith("syncthreads"):
            yield above
    for each in ast.iter_child_nodes(node):
        if not isinstance(each, ast.FunctionDef):
            yield from _conditions_in(each, names, above)


def _varying_names(function: ast.FunctionDef) -> set[str]:
    names: set[str] = set()
    for node in [*ast.walk(function)] * 2:  # a loop can carry a value upward
        match node:
            case ast.Assign([target], value) | ast.AugAssign(target, _, value) | ast.For(target, value):
                stored = (each for each in ast.walk(target) if isinstance(each, ast.Name))
                if _varies(value, names):
                    names |= {each.id for each in stored if isinstance(each.ctx, ast.Store)}
    return names


def _varies(value: ast.expr, names: set[str]) -> bool:
    return any(
        (isinstance(each, ast.Name) and each.id in names)
        or (isinstance(each, ast.Attribute) and bool(_THREAD.fullmatch(each.attr)))
        for each in ast.walk(value)
    )
