"""Moves a barrier from after a loop to the end of each turn.

Matches: a race between turns of a loop that has a barrier just before it and another just after.
Does: moves the second one inside.
Why: each turn reads what the last one wrote. The barrier before the loop covers a loop of no turns.
"""

from collections.abc import Iterator

from kbisect.rules import Edit, Problem

COST = 18
HANDLES = ("race",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for loop in problem.loops if problem.reach in ("warp", "block") else ():
        if loop.barrier_calls or loop.inside.is_divergent:
            continue
        if (after := loop.next) and after.is_barrier and str(loop.previous) == str(after):
            yield loop.append([str(after)]) + after.remove()
