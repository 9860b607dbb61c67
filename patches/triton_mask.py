"""Masks the lanes of a Triton load or store that lie outside their tensor.

Matches: a `tl.load` or a `tl.store` with no mask, or with one that leaves out an axis; and a masked load
whose other lanes spoil a maximum, a minimum or a product.
Does: adds the mask, with the limit that equals the tensor's side. A load gets the `other=` that what it
feeds ignores: 0 for a sum, and -inf for a maximum.
Why: a block's sides are powers of two, so it reaches past a tensor whose sides are not.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kbisect.rules import Bound, Check, Edit, Fill, Guess, Problem

if TYPE_CHECKING:
    from kbisect.rules import PythonValues, TritonCall, TritonStatement

    Changes = dict[TritonStatement, dict[ast.expr, str]]

COST = 10
HANDLES = ("out-of-bounds", "wrong-result")

_OTHERS = {Fill.LEAST: '-float("inf")', Fill.GREATEST: 'float("inf")', Fill.ONE: "1"}


def propose(problem: Problem) -> Iterator[list[Edit]]:
    is_overrun = problem.hazard.kind == "out-of-bounds"
    if not (body := problem.triton_body) or (is_overrun and not problem.triton_statements):
        return
    values = problem.python_values(body[0])
    accesses = [(each, call) for each in body for call in (*each.loads, *each.stores)]
    missing = {call.node: values.missing_bounds(call, each) for each, call in accesses}
    at_fault = [one.line for one in problem.triton_statements[:1]]
    wanted = [
        one
        for each, call in accesses
        if each.line in at_fault or not is_overrun
        for one in missing[call.node]
        if one.is_broken
    ]
    changes: Changes = {}
    is_sure = True
    for each, call in accesses:
        is_load, bounds = call in each.loads, missing[call.node]
        is_wanted = any(one.is_about(other.index) for one in bounds for other in wanted) and (
            is_load or is_overrun
        )
        fill = values.fill_for(call.node, each) if is_load else Fill.ANY
        arguments = {"mask": _mask(call, bounds, each, values)} if is_wanted else {}
        is_due = (is_wanted and "other" not in call.arguments) or (
            not is_overrun and fill in _OTHERS and "mask" in call.arguments
        )
        if is_load and is_due and (other := _other(call, fill, each, values)):
            arguments["other"] = other
            is_sure &= fill is not None
        if arguments:
            changes.setdefault(each, {})[call.node] = each.with_arguments(call, arguments)
    if changes:
        edits = body[0].rewrite({each: [each.with_text(parts)] for each, parts in changes.items()})
        yield edits if is_sure else Guess(edits)
    for each in problem.triton_statements[:1]:
        yield from _boundary_checks(each)


def _mask(call: TritonCall, bounds: list[Bound], at: TritonStatement, values: PythonValues) -> str:
    """A variable that says just that, or else the comparisons themselves."""
    old = call.arguments.get("mask")
    # A comparison that is one too wide, or against the wrong side, is replaced.
    kept = [
        each
        for each in _conjuncts(old)
        if not any(
            not one.is_lower and check.small.sum == one.index.sum
            for check in values.term(each, at).checks
            for one in bounds
        )
    ]
    needed = {_key(check) for each in kept for check in values.term(each, at).checks} | {
        _key(each.check) for each in bounds
    }
    names = dict.fromkeys(name for each in at.in_function if each.line < at.line for name in each.assigned)
    by_meaning = {
        frozenset(map(_key, values.variable(name, at).checks)): name
        for name in names
        if values.variable(name, at).is_conjunction
    }
    if all(values.term(each, at).is_conjunction for each in kept) and (
        name := by_meaning.get(frozenset(needed))
    ):
        return name
    texts = [
        *map(at.text_of, kept),
        *(by_meaning.get(frozenset([_key(each.check)])) or str(each) for each in bounds),
    ]
    return " & ".join(
        each if each.isidentifier() or len(texts) == 1 or each.endswith("]") else f"({each})"
        for each in texts
    )


def _conjuncts(mask: ast.expr | None) -> list[ast.expr]:
    if isinstance(mask, ast.BinOp) and isinstance(mask.op, ast.BitAnd):
        return _conjuncts(mask.left) + _conjuncts(mask.right)
    return [mask] if mask else []


def _key(check: Check) -> object:
    """Equal for masks with the same values in the same shape."""
    return frozenset(check.excess.items()), frozenset(
        each.label for each in check.source.within if each.kind == "spread"
    )


def _other(call: TritonCall, fill: Fill | None, at: TritonStatement, values: PythonValues) -> str | None:
    tensor, old = values.array(call, at), call.arguments.get("other")
    is_float = bool(tensor and "f" in tensor.label.partition(":")[2])
    if fill in _OTHERS:
        is_there = old and any(word in ast.unparse(old).lower() for word in ("inf", "e+", "max", "min"))
        return _OTHERS[fill] if (is_float or fill == Fill.ONE) and not is_there else None
    return None if fill == Fill.ANY else "0.0" if is_float else "0"


def _boundary_checks(statement: TritonStatement) -> Iterator[list[Edit]]:
    """A block pointer knows its tensor's sides, but heeds them only where it is told to."""
    for call in (*statement.loads, *statement.stores):
        names = [each.id for each in ast.walk(call.pointer) if isinstance(each, ast.Name)]
        makers = (one for name in names for each in statement.definitions(name) for one in each.nodes)
        for maker in (
            each
            for each in makers
            if isinstance(each, ast.Call) and statement.operation(each) == "make_block_ptr"
        ):
            shape = [*maker.args[1:2], *(each.value for each in maker.keywords if each.arg == "shape")][0]
            arguments = {"boundary_check": str(tuple(range(len(getattr(shape, "elts", ())))))}
            if call in statement.loads:
                arguments.setdefault("padding_option", '"zero"')
            yield statement.replace(
                [statement.with_text({call.node: statement.with_arguments(call, arguments)})]
            )
