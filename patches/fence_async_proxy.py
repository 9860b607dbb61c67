"""Makes a thread's writes visible to a bulk copy or a matrix product that then reads them.

Matches: a write, and a later read by `cp.async.bulk` or `wgmma`, with no proxy fence between them.
Does: puts `fence.proxy.async` before the barrier that follows the write, or else after the write.
Why: those instructions reach memory by another way than loads and stores, and no barrier orders the two.
"""

from collections.abc import Iterator

from kbisect.rules import Edit, Problem

COST = 12
HANDLES = ("unfenced",)

_FENCE = 'asm volatile("fence.proxy.async;" ::: "memory");'


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for gap in (each for each in problem.gaps if each.starts_with_write):
        block = gap.above.block
        barriers = [
            each for each in block[block.index(gap.above) : block.index(gap.below)] if each.is_barrier
        ]
        yield (barriers[-1] if barriers else gap.below).insert_before([_FENCE])
    for write in problem.chains[0]:
        yield write.insert_after([_FENCE])
