"""Makes an update of one place by many threads atomic.

Matches: `x += v`, `x++`, `x = x + v`, `x = max(x, v)` or `if (v > x) x = v`, racing with itself.
Does: calls atomicAdd, atomicMax or the like.
Why: two threads that load the same old value both store to it, and one update is lost.
"""

from collections.abc import Iterator

from kbisect.repair.structure import (
    bare,
    body_of,
    compact,
    condition_of,
    elements,
    operand,
    outward,
    root_name,
    statements_in,
)
from kbisect.rules import Cause, Edit, Node, Problem, arguments_of, callee_of, text_of, walk

COST = 15

_ATOMICS = {
    "+": "atomicAdd",
    "-": "atomicAdd",
    "|": "atomicOr",
    "&": "atomicAnd",
    "^": "atomicXor",
    "max": "atomicMax",
    "min": "atomicMin",
}


def propose(problem: Problem) -> Iterator[list[Edit]]:
    # Threads that only read a place while its owner updates it need a barrier instead.
    if problem.hazard.cause != Cause.RACE or not problem.has_rival_writes:
        return
    for place in problem.statements:
        for change in walk(place.statement, "assignment_expression", "update_expression"):
            if found := _conditional(change):
                yield [place.editor.replace_text(found[0], found[1])]
            elif call := _atomic(change):
                yield [place.editor.replace_text(change, call)]


def _address(target: Node) -> str:
    return text_of(target.children[1]) if target.type == "pointer_expression" else f"&{text_of(target)}"


def _atomic(change: Node) -> str | None:
    is_alone = change.parent is not None and change.parent.type == "expression_statement"
    if change.type == "update_expression":
        is_postfix, target = not change.children[-1].is_named, bare(change.named_children[0])
        is_memory = (
            is_alone
            or target.type != "identifier"
            or change.parent is None
            or change.parent.type != "for_statement"
        )
        return (
            f"atomic{'Add' if '++' in text_of(change) else 'Sub'}({_address(target)}, 1)"
            if is_memory and (is_alone or is_postfix)
            else None
        )
    target, operator, value = (
        bare(change.children[0]),
        text_of(change.children[1])[:-1],
        bare(change.children[-1]),
    )
    if not operator:
        is_call = value.type == "call_expression"
        operator, sides = (
            (callee_of(value), arguments_of(value))
            if is_call
            else (text_of(value.child_by_field_name("operator")), value.named_children)
        )
        others = [each for each in sides if compact(each) != compact(target)]
        if len(sides) != 2 or len(others) != 1 or (operator == "-" and others[0] == sides[0]):
            return None
        value = others[0]
    if (
        not is_alone
        or operator not in _ATOMICS
        or any(root_name(each) == root_name(target) for each in elements(value))
    ):
        return None
    return (
        f"{_ATOMICS[operator]}({_address(target)}, "
        f"{'-' + operand(value) if operator == '-' else text_of(value)})"
    )


def _conditional(change: Node) -> tuple[Node, str] | None:
    branch = next(outward(change, "if_statement"), None)
    if (
        not branch
        or statements_in(body_of(branch)) != [change.parent]
        or branch.child_by_field_name("alternative")
        or text_of(change.children[1]) != "="
    ):
        return None
    target, value = change.children[0], change.children[-1]
    test, old, new = compact(condition_of(branch)).replace("=", ""), compact(target), compact(value)
    name = (
        "atomicMax"
        if test in (f"{new}>{old}", f"{old}<{new}")
        else "atomicMin"
        if test in (f"{new}<{old}", f"{old}>{new}")
        else None
    )
    return (branch, f"{name}({_address(bare(target))}, {text_of(value)});") if name else None
