"""Makes all threads read their neighbours' values before any writes its own.

Matches: one statement that reads another element of the array that it writes, as in a scan or a stencil.
Does: computes the new value into a variable, waits, then stores it.
Why: a neighbour may already have stored its new value. No barrier outside the statement can prevent that.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, Expression, Node, Place, Problem, Sighting, Source, in_step

COST = 30
HANDLES = ("race",)

_ASSIGNMENT = "assignment_expression"


def propose(problem: Problem) -> Iterator[list[Edit]]:
    # The steps of a macro share one line, so that no run could show that one of them is mended.
    in_macros = [place for place in problem.statements if place.source.macro]
    if in_macros[1:] and {place.action for place in in_macros} != {"sync"}:
        yield from (in_step(in_macros, barrier) for barrier in problem.barriers(in_macros[0]))
    for place in problem.statements:
        if place.step.neighbours:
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
                yield Sighting(place.statement, summary, _untested_split(place))


def _untested_split(place: Place) -> list[Edit]:
    steps = [each for each in place.siblings if each.step == each and not each.is_loop and each.neighbours]
    if not steps[1:] or place.step not in steps:
        return _split(place, "__syncthreads();")
    distances = [re.search(r"-(\d+)\]", read.compact) for each in steps for read in each.neighbours]
    is_warps = all(each and int(each[1]) < 32 for each in distances)
    has_barrier = any(each.next and each.next.is_barrier for each in steps[:-1])
    barrier = "__syncwarp();" if is_warps and not has_barrier else "__syncthreads();"
    above = steps[0].previous
    return in_step(steps, barrier) + (above.insert_after([barrier]) if above and not above.is_barrier else [])


def _overlap(place: Place, written: Expression, read: Expression) -> bool:
    """`s[i + k]` under `i < k` reads the half that nobody writes; `s[i - k]` under `i >= k` does not."""
    if not (own := written.index) or not read.index or not read.index.compact.startswith(f"{own.compact}-"):
        return False
    guards = [branch.condition.compact for branch in place.branches]
    is_sparse = any(sign in guard for guard in guards for sign in ("%", "&", "=="))
    return not is_sparse and all(f"{own.compact}>" in guard for guard in guards)


def _neighbours(place: Place) -> list[Expression]:
    """Of a plain assignment to an element."""
    is_plain = (
        place.statement.type == "expression_statement" and place.statement.children[0].type == _ASSIGNMENT
    )
    return place.neighbours if is_plain and place.targets[0].index else []


def _split(place: Place, barrier: str) -> list[Edit]:
    whole = place
    conditions: list[Expression] = []
    while whole.guard:
        whole = whole.guard
        conditions.insert(0, whole.condition)
    # These are evaluated twice, so they must give the same both times.
    twice = [*conditions, *place.targets[:1]]
    is_repeatable = not any(each.has_effects for each in twice) and not place.targets[1:]
    if (
        not _neighbours(place)
        or not is_repeatable
        or any(each.elements for each in conditions)
        or whole != place.step
    ):
        return in_step([place], barrier)
    change = Expression(place.statement.children[0])
    target, value = change.operands[0], change.operands[-1]
    result = value if change.operator == "=" else f"{target} {change.operator[:-1]} {value.enclosed}"
    name = place.unused_name("updated")
    compute, store = f"{name} = {result};", f"{target} = {name};"
    if conditions:
        guard = " && ".join(each.enclosed for each in conditions) if conditions[1:] else str(conditions[0])
        above, below = (place.editor.guarded(guard, [each]) for each in (compute, store))
        lines = [f"{target.element_type} {name}{{}};", *above, barrier, *below]
    else:
        lines = [f"const {target.element_type} {compute}", barrier, store]
    lines += [] if _meets_a_barrier_next(whole) else [barrier]
    if place.source.macro and whole.siblings[1:]:  # it may be used twice in one block
        lines = ["{", *(f"\t{each}" for each in lines), "}"]
    return whole.replace(lines)


def _meets_a_barrier_next(place: Place) -> bool:
    following = [place.next]
    for loop in place.loops[:1]:
        if loop.body[-1:] == [place]:
            following = [loop.body[0], loop.next]
    return all(each and each.is_barrier for each in following)
