"""Makes a block's results visible to others before it signals that they are ready.

Matches: a race between blocks in which one access is followed by an atomic or a store to a flag.
Does: puts `__threadfence()` before the signal, and a barrier too if one thread signals for many.
Why: without a fence, another block may see the flag before it sees the data.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, Gap, Place, Problem

COST = 16
HANDLES = ("race",)

_FENCE = "__threadfence();"


def propose(problem: Problem) -> Iterator[list[Edit]]:
    places = [place for chain in problem.chains for place in chain] if problem.reach == "grid" else []
    for place in sorted(places, key=lambda place: place.action == "read"):
        if signal := _next_signal(place):
            yield from _fences(place, signal)


def _fences(place: Place, signal: Place) -> Iterator[list[Edit]]:
    gap, alone = Gap.between(place, signal), signal.insert_before([_FENCE])
    if signal.previous and "".join(str(signal.previous).split()) == "__threadfence_block();":
        alone = signal.previous.replace([_FENCE])  # its scope is too narrow
    if gap and gap.below != signal and signal.is_divergent:  # one thread signals for others
        if b"sync" in place.source.data[place.statement.end_byte : signal.statement.start_byte]:
            yield alone
        yield from gap.fillings([_FENCE, "__syncthreads();"])
        yield from gap.fillings([_FENCE, "__syncwarp();"])
    yield alone


def _next_signal(place: Place) -> Place | None:
    if not place.function:
        return None
    function = place.at(place.function)
    flags = {name for name in place.shared_names if re.search(rf"volatile[^;=]*\b{name}\b", str(function))}
    for later in function.find("expression_statement", "declaration", "if_statement"):
        own = later.at(later.statement.child_by_field_name("condition") or later.statement)
        raises_flag = any(each.name in flags or "volatile" in str(each) for each in own.targets)
        is_signal = raises_flag or re.search(r"\batomic[A-Z]", str(own))
        if is_signal and later.statement.start_byte >= place.statement.end_byte:
            return later
    return None
