"""Makes threads wait until all have finished with a piece of memory before it is overwritten.

Matches: a race between a read and a later write: further down, in the next turn of a loop, or in a
second call that is given the same cub TempStorage.
Does: puts a barrier before the write, or at the end of the loop.
Why: without one, a fast thread overwrites what a slow one is still reading.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, Node, Place, Problem, Sighting, Source, text_of

COST = 21


def propose(problem: Problem) -> Iterator[list[Edit]]:
    open_gaps = [gap for gap in problem.gaps if not gap.has_barrier]
    for gap in open_gaps:
        for barrier in problem.barriers(gap.below) if not gap.starts_with_write else ():
            yield from gap.fillings([barrier])
    for loop in sorted(problem.loops, key=lambda loop: loop.inside.is_divergent):
        if loop.body[-1].is_barrier and "warp" not in str(loop.body[-1]):
            continue
        for barrier in problem.barriers(loop):
            yield (at_end := loop.append([barrier]))
            # The same two lines can race both within a turn and from one turn to the next.
            yield from (at_end + gap.below.insert_before([barrier]) for gap in open_gaps[:1])
            if "continue" in str(loop):
                yield loop.body[0].insert_before([barrier])
    # A helper that is not inlined hides its callers, but it can wait before it starts.
    for place in problem.statements[:1]:
        if (function := place.function) and "__global__" not in text_of(function) and not place.source.macro:
            for first in place.at(function).body[:1]:
                yield from (first.insert_before([barrier]) for barrier in problem.barriers(first))


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    kernel = Place(source, function)
    storages = set(re.findall(r"TempStorage\s+(\w+)", str(kernel))) & kernel.shared_names
    for block in kernel.find("compound_statement") if storages else ():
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
