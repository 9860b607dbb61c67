"""Tells an element-wise Triton kernel how long its tensors are.

Matches: an overrun in a kernel that has no mask and is given no number, and that reaches tensors of one
length at one index.
Does: adds a parameter, passes `numel()` at the kernel's only launch, and masks each load and store with it.
Why: such a kernel is right only while the length is a multiple of its block.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from kbisect.rules import Edit, Fill, Problem

if TYPE_CHECKING:
    from kbisect.rules import TritonStatement

COST = 14
HANDLES = ("out-of-bounds",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    body, launches = problem.triton_body, problem.python_chain(problem.launch.stack())
    if not body or not launches or launches[0].path != body[0].path or problem.is_test(launches[0]):
        return
    name = body[0].unused_name("n_elements")
    if problem.mentions(problem.launch.name) == 2 and (masked := _masked(problem, body, name)):
        edit, tensor = masked
        if text := _passing(edit.text, problem.launch.name, name, tensor):
            yield [replace(edit, text=text)]


def _masked(problem: Problem, body: list[TritonStatement], length: str) -> tuple[Edit, str] | None:
    """With the parameter of the last tensor that it reaches."""
    values, changes = problem.python_values(body[0]), dict["TritonStatement", dict[ast.expr, str]]()
    shapes, tensor = set(), ""
    for at, call in ((each, call) for each in body for call in (*each.loads, *each.stores)):
        match call.pointer:
            case ast.BinOp(ast.Name(tensor), ast.Add(), index) if "mask" not in call.arguments:
                term = values.term(index, at)
            case _:
                return None
        fill = values.fill_for(call.node, at) if call in at.loads else Fill.ANY
        if fill not in (Fill.ANY, Fill.ZERO) or not term.has("block") or term.has("element", "spread"):
            return None
        shapes.add((frozenset(term.sum.items()), values.length(call, at)))
        arguments = {"mask": f"{term.compared} < {length}"} | ({"other": "0"} if fill == Fill.ZERO else {})
        changes.setdefault(at, {})[call.node] = at.with_arguments(call, arguments)
    if len(shapes) != 1 or values.numbers:
        return None
    [edit] = body[0].rewrite({each: [each.with_text(parts)] for each, parts in changes.items()})
    return edit, tensor


def _passing(text: str, kernel: str, length: str, tensor: str) -> str | None:
    """The new parameter follows the last tensor, which the launch must pass by its place."""
    nodes = list(ast.walk(ast.parse(text)))
    functions = [each for each in nodes if isinstance(each, ast.FunctionDef) and each.name == kernel]
    calls = [
        each
        for each in nodes
        if isinstance(each, ast.Call) and ast.unparse(each.func).startswith(f"{kernel}[")
    ]
    if not functions or not calls:
        return None
    tensors = [each for each in functions[0].args.args if "constexpr" not in ast.unparse(each)]
    given = dict(zip(functions[0].args.args, calls[0].args, strict=False))
    passed = {each.arg: value for each, value in given.items()}
    if tensors[-1] not in given or not isinstance(source := passed.get(tensor), (ast.Name, ast.Attribute)):
        return None
    lines = text.encode().splitlines(keepends=True)
    additions: list[tuple[ast.arg | ast.expr, str]] = [
        (tensors[-1], length),
        (given[tensors[-1]], f"{ast.unparse(source)}.numel()"),
    ]
    for last, new in sorted(additions, key=lambda each: -each[0].lineno):
        row, end = (last.end_lineno or 0) - 1, last.end_col_offset
        line, indent = lines[row], lines[row][: last.col_offset]
        is_alone = not indent.strip() and line[end:].strip() in (b"", b",")
        gap = line[len(line.rstrip(b"\r\n")) :] + indent if is_alone else b" "
        lines[row] = line[:end] + b"," + gap + new.encode() + line[end:]
    return b"".join(lines).decode()
