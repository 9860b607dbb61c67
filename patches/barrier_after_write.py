"""Makes threads wait until all have written before any reads.

Matches: a race between a write and a later access, in different statements of a block.
Does: puts a barrier between them. Inside an `if` that not all threads take, it cuts the `if` in two.
Why: without one, a thread may read a slot that its neighbour has not filled yet.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, Expression, Node, Place, Problem, Sighting, Source, walk

COST = 20


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for gap in problem.gaps:
        if gap.starts_with_write and not gap.has_barrier and not problem.is_in_caller(gap.below):
            for barrier in problem.barriers(gap.below):
                yield from gap.fillings([barrier])


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    kernel = Place(source, function)
    for block in kernel.blocks if kernel.shared_names else ():
        written: dict[str, set[str]] = {}
        for place in block.body:
            end = place.statement.end_byte
            first_wait = min((each.start_byte for each in _calls_that_may_wait(place)), default=end)
            stores = [each for each in place.targets if each.index]
            loads = [
                each for each in place.elements if each not in stores and each.node.start_byte < first_wait
            ]
            # `if (t == 0) use(s[0])` reads the thread's own element.
            loads = [each for each in loads if each.varies_by_thread or not place.at(each.node).is_divergent]
            foreign = [
                each for each in loads if each.name in written and _shape(each) not in written[each.name]
            ]
            if foreign:
                yield Sighting(
                    foreign[0].node,
                    f"`{foreign[0].name}` is read with no barrier since other threads wrote it",
                    place.insert_before(["__syncthreads();"]),
                )
            if foreign or first_wait < end:
                written.clear()
                continue
            for store in stores:
                if store.name in kernel.shared_names and store.varies_by_thread:
                    written.setdefault(store.name, set()).add(_shape(store))


def _calls_that_may_wait(place: Place) -> list[Node]:
    """Barriers, and calls that stand alone: a helper or a macro may hold one."""
    statements = walk(place.statement, "expression_statement")
    alone = [each for each in statements if each.children[0].type in ("call_expression", "identifier")]
    return [call.node for call in place.barrier_calls] + alone


def _shape(element: Expression) -> str:
    """Its text less all that is the same for every thread. Elements of one shape may be a thread's own."""
    names = map(Expression, walk(element.node, "identifier", "field_expression"))
    own = {str(each) for each in names if each.varies_by_thread}
    return re.sub(r"[\w.]+", lambda word: word[0] if word[0] in own else "_", element.compact)
