"""Makes all threads read their neighbours' values before any writes its own.

Matches: one statement that reads another element of the array that it writes, as in a scan or a stencil.
Does: computes the new value into a variable, waits, then stores it.
Why: a neighbour may already have stored its new value. No barrier outside the statement can prevent that.
"""

from collections.abc import Iterator

from kbisect.rules import Edit, Expression, Node, Place, Problem, Sighting, Source

COST = 30


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place in problem.statements:
        if _neighbours(place):
            yield from (_split(place, barrier) for barrier in problem.barriers(place))


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    kernel = Place(source, function)
    for place in kernel.find("expression_statement") if kernel.shared_names else ():
        for other in _neighbours(place):
            target = place.targets[0]
            if (
                target.name in kernel.shared_names
                and target.varies_by_thread
                and _overlap(place, target, other)
            ):
                summary = f"`{target.name}` is updated in place from a neighbour's element"
                yield Sighting(place.statement, summary, _split(place, "__syncthreads();"))


def _overlap(place: Place, written: Expression, read: Expression) -> bool:
    """`s[i + k]` under `i < k` reads the half that nobody writes; `s[i - k]` under `i >= k` does not."""
    if not (own := written.index) or not read.index or not read.index.compact.startswith(f"{own.compact}-"):
        return False
    guards = [branch.condition.compact for branch in place.branches]
    is_sparse = any(sign in guard for guard in guards for sign in ("%", "&", "=="))
    return not is_sparse and all(f"{own.compact}>" in guard for guard in guards)


def _neighbours(place: Place) -> list[Expression]:
    change = Expression(place.statement.children[0])
    if (place.statement.type, change.node.type) != ("expression_statement", "assignment_expression"):
        return []
    target, value = change.operands[0], change.operands[-1]
    others = value.elements if target.index else []
    return [each for each in others if each.name == target.name and each.compact != target.compact]


def _split(place: Place, barrier: str) -> list[Edit]:
    change = Expression(place.statement.children[0])
    target, value = change.operands[0], change.operands[-1]
    result = value if change.operator == "=" else f"{target} {change.operator[:-1]} {value.enclosed}"
    name, whole = place.unused_name("updated"), place
    compute, store = f"{name} = {result};", f"{target} = {name};"
    conditions: list[Expression] = []
    while whole.guard:
        whole = whole.guard
        conditions.insert(0, whole.condition)
    if conditions:
        guard = " && ".join(each.enclosed for each in conditions) if conditions[1:] else str(conditions[0])
        above, below = (place.editor.guarded(guard, [each]) for each in (compute, store))
        lines = [f"{target.element_type} {name}{{}};", *above, barrier, *below]
    else:
        lines = [f"const {target.element_type} {compute}", barrier, store]
    return whole.replace(lines if _meets_a_barrier_next(whole) else [*lines, barrier])


def _meets_a_barrier_next(place: Place) -> bool:
    following = [place.next]
    for loop in place.loops[:1]:
        if loop.body[-1:] == [place]:
            following = [loop.body[0], loop.next]
    return all(each and each.is_barrier for each in following)
