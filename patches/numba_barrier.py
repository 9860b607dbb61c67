"""Makes the threads of a Numba kernel wait for one another between two uses of the same memory.

Matches: a race between two statements, or between two turns of a loop.
Does: puts cuda.syncthreads() or cuda.syncwarp() there. It cuts an `if` in two rather than stand inside it.
Why: without one, a thread reads what its neighbour has not written yet, or has already overwritten.
"""

from collections.abc import Iterator

from kbisect.rules import Edit, Problem

COST = 20
HANDLES = ("race",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for first, second in problem.numba_pairs:
        shared, stretch = first.holders_with(second), first.stretch_to(second)
        between = stretch[:-1]
        is_open = not any(each.is_barrier and "threads" in each.text_of(each.tree) for each in between)
        for barrier in problem.barriers(second):
            if between and is_open:
                if shared and "warp" not in barrier:
                    yield shared[0].cut(barrier, stretch[-1])
                yield between[-1].replace([between[-1], barrier])
            for loop in (each for each in shared if each.is_loop and not each.body[-1].is_barrier):
                yield loop.replace([loop.with_body([*loop.body, barrier])])
