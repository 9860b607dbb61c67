"""Lets only the lower half of the threads take a step of a reduction.

Matches: an overrun of a shared array in a step like `s[i] += s[i + k]` that all threads take.
Does: puts `if (i < k)` before it.
Why: each step folds the upper half of what is left onto the lower.
"""

from collections.abc import Iterator

from kbisect.rules import Edit, Problem

COST = 11
HANDLES = ("out-of-bounds",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place in problem.chains[0][:1] if problem.hazard.space == "shared" else ():
        own = {each.index.compact for each in place.targets if each.index}
        for element in place.neighbours:
            if element.index and (index := element.index.bare).operator == "+":
                lane, offset = index.operands[0], index.operands[-1]
                if lane.compact in own and not offset.varies_by_thread:
                    yield place.under(f"{lane} < {offset}")
