"""Makes a block's results visible to others before it signals that they are ready.

Matches: a race between blocks in which one access is followed by an atomic or a store to a flag.
Does: puts `__threadfence()` before the signal, and a barrier too if one thread signals for many.
Why: without a fence, another block may see the flag before it sees the data.
"""

import re
from collections.abc import Iterator

from kbisect.repair.barriers import gap_between
from kbisect.repair.structure import is_divergent, root_name, shared_names, targets
from kbisect.rules import Edit, Node, Place, Problem, text_of, walk

COST = 16

_FENCE = "__threadfence();"


def propose(problem: Problem) -> Iterator[list[Edit]]:
    accesses = sorted(problem.hazard.accesses, key=lambda access: access.action == "read")
    for access in accesses if problem.reach == "grid" else ():
        for place in problem.chain(access):
            if signal := _next_signal(place):
                yield from _fences(place, signal)


def _fences(place: Place, signal: Node) -> Iterator[list[Edit]]:
    gap = gap_between(place, signal)
    alone = place.editor.insert_before(signal, [_FENCE])
    speaks_for_others = gap and gap.lower != signal and is_divergent(signal)
    if not gap or not speaks_for_others or _has_barrier_before(signal, place):
        yield alone
    if gap and speaks_for_others:
        yield from gap.filled_with(_FENCE, "__syncthreads();")
        yield from gap.filled_with(_FENCE, "__syncwarp();")
        yield alone


def _has_barrier_before(signal: Node, place: Place) -> bool:
    return b"sync" in place.source.data[place.statement.end_byte : signal.start_byte]


def _next_signal(place: Place) -> Node | None:
    if not (function := place.function):
        return None
    volatile = {
        name for name in shared_names(function) if re.search(rf"volatile[^;=]*\b{name}\b", text_of(function))
    }
    for statement in walk(function, "expression_statement", "declaration", "if_statement"):
        own = statement.child_by_field_name("condition") or statement
        raises_flag = any(root_name(each) in volatile or "volatile" in text_of(each) for each in targets(own))
        if statement.start_byte >= place.statement.end_byte and (
            raises_flag or re.search(r"\batomic[A-Z]", text_of(own))
        ):
            return statement
    return None
