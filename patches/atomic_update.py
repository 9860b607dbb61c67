"""Makes an update of one place by many threads atomic.

Matches: `x += v`, `x++`, `x = x + v`, `x = max(x, v)` or `if (v > x) x = v`, racing with itself.
Does: calls atomicAdd, atomicMax or the like.
Why: two threads that load the same old value both store to it, and one update is lost.
"""

from collections.abc import Iterator

from kbisect.rules import Edit, Expression, Place, Problem

COST = 15
HANDLES = ("race",)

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
    if not problem.has_rival_writes:
        return
    for place in problem.statements:
        for change in place.expressions("assignment_expression", "update_expression"):
            if change.operands[0].is_private:
                continue
            holder = place.at(change.node.parent or change.node)
            if holder.guard and (call := _extremum(change, holder.guard.condition)):
                yield [place.editor.replace_text(holder.guard.statement, f"{call};")]
            elif call := (_count if change.operator in ("++", "--") else _update)(change, holder):
                yield [place.editor.replace_text(change.node, call)]


def _call(atomic: str, target: Expression, value: object) -> str:
    address = target.operands[0] if target.node.type == "pointer_expression" else f"&{target}"
    return f"{atomic}({address}, {value})"


def _extremum(change: Expression, condition: Expression) -> str | None:
    if change.operator != "=" or condition.has_effects:
        return None
    target, value = change.operands[0], change.operands[-1]
    old, new = target.compact, value.compact
    atomics = {
        f"{new}>{old}": "atomicMax",
        f"{old}<{new}": "atomicMax",
        f"{new}<{old}": "atomicMin",
        f"{old}>{new}": "atomicMin",
    }
    atomic = atomics.get(condition.compact.replace("=", ""))
    return _call(atomic, target.bare, value) if atomic else None


def _count(change: Expression, holder: Place) -> str | None:
    target = change.operands[0].bare
    is_loop_counter = target.node.type == "identifier" and holder.is_loop
    # An atomic gives the old value, as `x++` does and `++x` does not.
    keeps_value = holder.statement.type == "expression_statement" or str(change).endswith(change.operator)
    atomic = "atomicAdd" if change.operator == "++" else "atomicSub"
    return _call(atomic, target, 1) if keeps_value and not is_loop_counter else None


def _update(change: Expression, holder: Place) -> str | None:
    target, operator, value = change.operands[0].bare, change.operator[:-1], change.operands[-1].bare
    if not operator:
        operator, sides = value.operator, value.operands
        others = [each for each in sides if each.compact != target.compact]
        if len(sides) != 2 or len(others) != 1 or (operator == "-" and others[0] == sides[0]):
            return None
        value = others[0]
    reads_itself = any(each.name == target.name for each in value.elements)
    if change.operator == "=" and target.has_effects:
        return None
    if holder.statement.type != "expression_statement" or operator not in _ATOMICS or reads_itself:
        return None
    return _call(_ATOMICS[operator], target, f"-{value.enclosed}" if operator == "-" else value)
