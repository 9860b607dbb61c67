"""Makes threads wait until all have finished with a piece of memory before it is overwritten.

Matches: a race between a read and a later write: further down, in the next turn of a loop, or in a
second call of a helper, or one that is given the same cub TempStorage.
Does: puts a barrier before the write, or at the end of the loop. Where two calls of one helper race, it
puts one into the helper, and so mends all its callers.
Why: without one, a fast thread overwrites what a slow one is still reading.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, Node, Place, Problem, Sighting, Source

COST = 21
HANDLES = ("race",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    yield from _between(problem, in_caller=False)
    for first, last in problem.helper_spans if _may_be_called_again(problem) else ():
        yield from _at_the_ends(problem, first, last)
    yield from _between(problem, in_caller=True)


def _between(problem: Problem, in_caller: bool) -> Iterator[list[Edit]]:
    gaps = [
        gap for gap in problem.gaps if not gap.has_barrier and problem.is_in_caller(gap.below) == in_caller
    ]
    for gap in gaps:
        for barrier in problem.barriers(gap.below) if in_caller or not gap.starts_with_write else ():
            yield from gap.fillings([barrier])
    loops = [loop for loop in problem.loops if problem.is_in_caller(loop) == in_caller]
    for loop in sorted(loops, key=lambda loop: loop.inside.is_divergent):
        if loop.body[-1].waits_for in ("block", "cluster", "grid")[
            problem.reach == "cluster" :
        ] and "continue" not in str(loop):
            continue
        for barrier in problem.barriers(loop):
            yield (at_end := loop.append([barrier]))
            # The same two lines can race both within a turn and from one turn to the next.
            yield from (at_end + gap.below.insert_before([barrier]) for gap in gaps[:1])
            if "continue" in str(loop):
                yield loop.body[0].insert_before([barrier])


def _may_be_called_again(problem: Problem) -> bool:
    callers = [place for chain in problem.chains for place in chain if problem.is_in_caller(place)]
    callees = ([call.operator for call in each.expressions("call_expression")] for each in callers)
    return (
        any(map(problem.is_in_caller, [*problem.loops, *(gap.below for gap in problem.gaps)]))
        or any(len(set(each)) < len(each) for each in callees)  # twice in one statement
        or not any(each.is_in_kernel for each in callers)  # one that is not inlined hides its callers
    )


def _at_the_ends(problem: Problem, first: Place, last: Place) -> Iterator[list[Edit]]:
    """The helper waits when it is done with the memory or, where it returns that, before it starts."""
    first, last = (_reached_by_all(each) for each in (first, last))
    actions = {each.action for each in problem.hazard.accesses}
    if first == last and actions == {"write"} and not first.shared_names and not first.neighbours:
        return  # it is a mere setter
    if first.source.macro and first == last and not first.neighbours:
        return  # it may stand for an expression
    whole = first.at(first.function) if first.function else last
    span = range(first.statement.start_byte, last.statement.end_byte)
    returns = any(each.statement.start_byte in span for each in whole.find("return_statement"))
    for barrier in problem.barriers(last):
        yield first.insert_before([barrier]) if returns else last.insert_after([barrier])


def _reached_by_all(place: Place) -> Place:
    """It, or the outermost loop or condition on the thread around it. A macro's `if` may be one."""
    holders = (
        each for each in place.around if each.is_loop or each.condition.varies_by_thread or place.source.macro
    )
    return [place, *holders][-1]


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    kernel = Place(source, function)
    storages = set(re.findall(r"TempStorage\s+(\w+)", str(kernel))) & kernel.shared_names
    for block in kernel.blocks if storages else ():
        in_use: set[str] = set()
        for place in block.body:
            used = {name for name in storages if re.search(rf"\(\s*{name}\s*\)\s*\.", str(place))}
            if place.barrier_calls:
                in_use.clear()
                continue
            if used & in_use:
                summary = f"the TempStorage `{min(used & in_use)}` is used again with no barrier"
                yield Sighting(place.statement, summary, place.insert_before(["__syncthreads();"]))
            in_use |= used
