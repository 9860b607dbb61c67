"""Makes threads wait until all have written before any reads.

Matches: a race between a write and a later access, in different statements of a block.
Does: puts a barrier between them. Inside an `if` that not all threads take, it cuts the `if` in two.
Why: without one, a thread may read a slot that its neighbour has not filled yet.
"""

import re
from collections.abc import Iterator

from kbisect.repair.structure import (
    compact,
    elements,
    is_divergent,
    root_name,
    shared_names,
    statements_in,
    syncs_in,
    targets,
    varies_by_thread,
)
from kbisect.rules import (
    Edit,
    Editor,
    Node,
    Problem,
    Sighting,
    Source,
    barriers_for,
    gaps,
    has_barrier,
    text_of,
    walk,
)

COST = 20


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for gap in gaps(problem):
        if not gap.starts_with_write or has_barrier(gap):
            continue
        for barrier in barriers_for(problem, gap.lower):
            yield from gap.filled_with(barrier)


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    for block in walk(function, "compound_statement") if shared_names(function) else ():
        written: dict[str, set[str]] = {}
        for statement in statements_in(block):
            first_sync = min(
                (each.start_byte for each in _calls_that_may_wait(statement)), default=statement.end_byte
            )
            stores = [each for each in targets(statement) if each.type == "subscript_expression"]
            loads = [
                each for each in elements(statement) if each not in stores and each.start_byte < first_sync
            ]
            # `if (t == 0) use(s[0])` reads the thread's own element.
            loads = [each for each in loads if varies_by_thread(each) or not is_divergent(each)]
            if foreign := [
                each for each in loads if _shape(each) not in written.get(root_name(each), {_shape(each)})
            ]:
                edits = (
                    []
                    if is_divergent(statement)
                    else Editor(source).insert_before(statement, ["__syncthreads();"])
                )
                yield Sighting(
                    foreign[0],
                    f"`{root_name(foreign[0])}` is read with no barrier since other threads wrote it",
                    edits,
                )
            if foreign or first_sync < statement.end_byte:
                written.clear()
                continue
            for store in stores:
                if root_name(store) in shared_names(function) and varies_by_thread(store):
                    written.setdefault(root_name(store), set()).add(_shape(store))


def _calls_that_may_wait(statement: Node) -> list[Node]:
    """Barriers, and calls that stand alone: a helper or a macro may hold one."""
    alone = [
        each
        for each in walk(statement, "expression_statement")
        if each.children[0].type in ("call_expression", "identifier")
    ]
    return syncs_in(statement) + alone


def _shape(element: Node) -> str:
    """Its text less all that is the same for every thread. Elements of one shape may be a thread's own."""
    own = {
        text_of(each) for each in walk(element, "identifier", "field_expression") if varies_by_thread(each)
    }
    return re.sub(r"[\w.]+", lambda word: word[0] if word[0] in own else "_", compact(element))
