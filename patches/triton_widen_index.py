"""Computes a Triton offset in 64 bits, where 32 overflow.

Matches: a product or a sum that wraps on its way to an address.
Does: calls `.to(tl.int64)` on the factor that differs from program to program.
Why: `tl.program_id`, `tl.arange` and small arguments are 32-bit integers, and so are their products.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kbisect.rules import Edit, Problem

if TYPE_CHECKING:
    from kbisect.rules import PythonValues, TritonStatement

COST = 10
HANDLES = ("index-overflow",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for statement in problem.triton_statements[:1]:
        values, wide = problem.python_values(statement), statement.spelling("int64")
        for operator in (ast.Mult, ast.Add):
            parts = [
                each
                for each in statement.nodes
                if isinstance(each, ast.BinOp) and isinstance(each.op, operator)
            ]
            large = (each for each in parts if values.may_reach(each, statement, 2**28))
            factors = dict.fromkeys(filter(None, (_varying(each, statement, values) for each in large)))
            texts = {each: f"{statement.text_of(each)}.to({wide})" for each in factors}
            if wide and texts:
                yield statement.replace([statement.with_text(texts)])


def _varying(part: ast.expr, at: TritonStatement, values: PythonValues) -> ast.expr | None:
    """The first of its innermost operands that is a tensor of integers. A constant has no `to`."""
    if isinstance(part, ast.BinOp):
        return _varying(part.left, at, values) or _varying(part.right, at, values)
    term = values.term(part, at)
    is_pointer = term.has("array") and not term.has("element")
    return part if term.varies and not is_pointer and "int64" not in ast.unparse(part) else None
