"""Moves a Numba kernel's barrier out of an `if` that only some threads take.

Matches: a cuda.syncthreads() that some threads skip.
Does: puts it before or after the `if`, or cuts the `if` in two around it.
Why: every thread of the block must reach the same barrier, or what happens is undefined.
"""

from collections.abc import Iterator

from kbisect.rules import Edit, Problem

COST = 10
HANDLES = ("barrier",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for barrier in problem.numba_statements:
        if barrier.is_barrier and barrier.around:
            yield barrier.around[0].cut(barrier, at=barrier)
