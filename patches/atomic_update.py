"""Makes an update of one place by many threads atomic.

Matches: `x += v`, `x++`, `x = x + v`, `x = max(x, v)`, `if (v > x) x = v`, a claim like
`if (x == free) x = v` or a counter that wraps, racing with itself.
Does: calls atomicAdd, atomicMax, atomicCAS, atomicInc or the like.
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
            elif edits := _claim(change, holder):
                yield edits
            elif call := _choice(change, holder) or (_count if change.operator in ("++", "--") else _update)(
                change, holder
            ):
                yield [place.editor.replace_text(change.node, call)]


def _call(atomic: str, target: Expression, value: object) -> str:
    address = target.operands[0].bare if target.node.type == "pointer_expression" else f"&{target}"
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


def _claim(change: Expression, holder: Place) -> list[Edit]:
    """The rest of the branch is then for the one thread that wins."""
    branch = next(iter(holder.branches), None)
    if change.operator != "=" or not branch or branch.sides[0][:1] != [holder]:
        return []
    target, value = change.operands[0].bare, change.operands[-1]
    if not value.is_plain:
        return []
    if not (free := _expected(branch.condition, target)):
        return _claim_by_copy(branch, target, value) if holder.guard else []
    call = _call("atomicCAS", target, f"{free}, {value}")
    if holder.guard:
        return [holder.editor.replace_text(branch.statement, f"{call};")]
    test = holder.editor.replace_text(branch.condition.node, f"{call} == {free.enclosed}")
    return [test, *holder.remove()] if len(branch.sides[0]) > 1 else []


def _claim_by_copy(branch: Place, target: Expression, value: Expression) -> list[Edit]:
    """As in `int old = x; if (old == free) x = v;`."""
    for load in branch.previous.expressions("init_declarator") if branch.previous else ():
        name, old = load.operands[0], load.operands[-1]
        if old.bare.compact == target.compact and (free := _expected(branch.condition, name)):
            call = _call("atomicCAS", target, f"{free}, {value}")
            return [branch.editor.replace_text(old.node, call), *branch.remove()]
    return []


def _expected(test: Expression, target: Expression) -> Expression | None:
    """`v`, of `x == v`."""
    others = [each.bare for each in test.bare.operands if each.bare.compact != target.compact]
    is_test = test.bare.operator == "==" and len(others) == 1 and not test.has_effects
    return others[0] if is_test and others[0].is_plain else None


def _choice(change: Expression, holder: Place) -> str | None:
    target, value = change.operands[0].bare, change.operands[-1].bare
    is_alone = change.operator == "=" and holder.statement.type == "expression_statement"
    if not is_alone or value.node.type != "conditional_expression" or value.has_effects:
        return None
    test, chosen, other = (each.bare for each in value.operands)
    old, limit = target.compact, test.operands[-1].bare if test.operands else test
    if other.compact == old and chosen.is_plain and (free := _expected(test, target)):
        return _call("atomicCAS", target, f"{free}, {chosen}")
    sides = [each.bare.compact for each in test.operands]
    if (test.operator, sides[:1], chosen.compact, other.compact) == (">=", [old], "0", f"{old}+1"):
        return _call("atomicInc", target, limit) if limit.is_plain else None
    wraps = [f"{old}==0", f"{old}>{chosen.compact}"], [f"{old}==0", f"{old}>({chosen.compact})"]
    if test.operator == "||" and sides in wraps and other.compact == f"{old}-1" and chosen.is_plain:
        return _call("atomicDec", target, chosen)
    return None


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
