"""Makes threads wait until all have finished with a piece of memory before it is overwritten.

Matches: a race between a read and a later write: further down, in the next turn of a loop, or in a
second call that is given the same cub TempStorage.
Does: puts a barrier before the write, or at the end of the loop.
Why: without one, a fast thread overwrites what a slow one is still reading.
"""

import re
from collections.abc import Iterator

from kbisect.repair.structure import body_of, is_divergent, is_sync, shared_names, statements_in, syncs_in
from kbisect.rules import (
    Edit,
    Editor,
    Node,
    Problem,
    Sighting,
    Source,
    at_end_of,
    barriers_for,
    gaps,
    has_barrier,
    loops_around,
    text_of,
    walk,
)

COST = 21


def propose(problem: Problem) -> Iterator[list[Edit]]:
    open_gaps = [gap for gap in gaps(problem) if not has_barrier(gap)]
    for gap in open_gaps:
        for barrier in barriers_for(problem, gap.lower) if not gap.starts_with_write else ():
            yield from gap.filled_with(barrier)
    for place, loop in sorted(loops_around(problem), key=lambda found: is_divergent(body_of(found[1]))):
        body = statements_in(body_of(loop))
        for barrier in (
            barriers_for(problem, loop) if not is_sync(body[-1]) or "warp" in text_of(body[-1]) else ()
        ):
            at_end = at_end_of(place.editor, loop, barrier)
            yield at_end
            # The same two lines can race both within a turn and from one turn to the next.
            yield from (at_end + gap.editor.insert_before(gap.lower, [barrier]) for gap in open_gaps[:1])
            if "continue" in text_of(loop):
                yield place.editor.insert_before(body[0], [barrier])
    # A helper that is not inlined hides its callers, but it can wait before it starts.
    for place in problem.statements[:1]:
        if (function := place.function) and "__global__" not in text_of(function) and not place.source.macro:
            first = statements_in(body_of(function))[0]
            yield from (
                place.editor.insert_before(first, [barrier]) for barrier in barriers_for(problem, first)
            )


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    storages = set(re.findall(r"TempStorage\s+(\w+)", text_of(function))) & shared_names(function)
    for block in walk(function, "compound_statement") if storages else ():
        in_use: set[str] = set()
        for statement in statements_in(block):
            used = {name for name in storages if re.search(rf"\(\s*{name}\s*\)\s*\.", text_of(statement))}
            if syncs_in(statement):
                in_use.clear()
                continue
            if used & in_use:
                edits = Editor(source).insert_before(statement, ["__syncthreads();"])
                yield Sighting(
                    statement, f"the TempStorage `{min(used & in_use)}` is used again with no barrier", edits
                )
            in_use |= used
