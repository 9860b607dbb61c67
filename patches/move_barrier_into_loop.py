"""Moves a barrier from after a loop to the end of each turn.

Matches: a race between turns of a loop that has a barrier just before it and another just after.
Does: moves the second one inside.
Why: each turn reads what the last one wrote. The barrier before the loop covers a loop of no turns.
"""

from collections.abc import Iterator

from kbisect.repair.structure import body_of, is_divergent, is_sync, neighbour, syncs_in
from kbisect.rules import Edit, Problem, at_end_of, loops_around, text_of

COST = 18


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place, loop in loops_around(problem) if problem.reach in ("warp", "block") else ():
        after = neighbour(loop, 1)
        if (
            after
            and is_sync(after)
            and text_of(neighbour(loop, -1)) == text_of(after)
            and not syncs_in(loop)
            and not is_divergent(body_of(loop))
        ):
            yield at_end_of(place.editor, loop, text_of(after)) + place.editor.remove(after)
