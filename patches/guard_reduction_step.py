"""Lets only the threads that have a partner take a step of a reduction or of a scan.

Matches: an overrun of a shared array in a step like `s[i] += s[i + k]` or `s[i] += s[i - k]` that all threads
take. In a test that fails, also a value from `__shfl_up_sync` that all lanes add to their own.
Does: puts `if (i < k)` before a reduction's step, and `if (i >= k)` before a scan's.
Why: a reduction folds the upper half of what is left onto the lower. In a scan, the first `k` threads have
nobody `k` places below them, and a shuffle gives such a lane its own value back.
"""

from collections.abc import Iterator

from kbisect.rules import Edit, Expression, Guess, Place, Problem

COST = 11
HANDLES = ("out-of-bounds", "wrong-result")

_TAKERS = {"+": "<", "-": ">="}


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place in problem.chains[0][:1]:
        if problem.hazard.space == "shared":
            yield from _in_shared(place)
        elif problem.hazard.kind == "wrong-result" and place.function and problem.launch.block[0] % 32 == 0:
            calls = place.at(place.function).expressions("call_expression")
            yield from (Guess(_after(each, place)) for each in calls if each.operator == "__shfl_up_sync")


def _in_shared(place: Place) -> Iterator[list[Edit]]:
    own = {each.index.compact for each in place.targets if each.index}
    for element in place.neighbours:
        if element.index and (index := element.index.bare).operator in _TAKERS:
            lane, offset = index.operands[0], index.operands[-1]
            if lane.compact in own and not offset.varies_by_thread:
                yield place.under(f"{lane} {_TAKERS[index.operator]} {offset}")


def _after(shuffle: Expression, near: Place) -> list[Edit]:
    taken = near.at(shuffle.node).holder
    if len(shuffle.operands) < 3 or not taken.loops or not (step := taken.next):
        return []
    _, own, distance, *width = shuffle.operands
    names = [*taken.declared, *(each.compact for each in taken.targets)]
    if "".join(str(step).split()) not in (f"{own.compact}+={each};" for each in names):
        return []
    return step.under(f"threadIdx.x % {width[0].enclosed if width else 32} >= {distance.enclosed}")
