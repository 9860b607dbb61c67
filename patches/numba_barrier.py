"""Makes the threads of a Numba kernel wait for one another between two uses of the same memory.

Matches: a race between two statements, or between two turns of a loop.
Does: puts cuda.syncthreads() or cuda.syncwarp() there. It cuts an `if` in two rather than stand inside it.
Why: without one, a thread reads what its neighbour has not written yet, or has already overwritten.
"""

from collections.abc import Iterator

from kbisect.repair.numba_code import barriers, cut, pairs
from kbisect.rules import Edit, Problem

COST = 20


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for first, second in pairs(problem):
        around = [each for each in second.outward if each in first.outward]
        upper, lower = (
            next((each for each in reversed(side.outward) if each not in around), None)
            for side in (first, second)
        )
        is_open = False
        if upper and lower and upper in (block := lower.block):
            is_open = not any(
                "threads" in each.text_of(each.tree)
                for each in block[block.index(upper) : block.index(lower)]
                if each.is_barrier
            )
        for barrier in barriers(problem, second):
            if upper and lower and is_open:
                at = block.index(lower)
                if (
                    around
                    and "warp" not in barrier
                    and (halves := cut(around[0], block[:at], barrier, block[at:]))
                ):
                    yield around[0].replace(halves)
                yield block[at - 1].replace([block[at - 1], barrier])
            for loop in (each for each in around if each.is_loop and not each.body[-1].is_barrier):
                yield loop.replace([loop.with_body([*loop.body, barrier])])
