"""Waits for an asynchronous copy or matrix product before its memory or its result is used.

Matches: a race with a `cp.async`, a bulk copy out of shared memory or a `wgmma` that may not have ended.
Does: lets a wait that is there leave fewer groups unfinished. Otherwise it adds a wait after a product's
commit or before the use, with a barrier if other threads started the work.
Why: these instructions return at once, and a barrier does not wait for them.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, Place, Problem

COST = 12
HANDLES = ("race",)

# The number of groups that may stay unfinished, however the wait is spelt.
_COUNT = re.compile(
    rb"(?:wait_group[\w.]*|wait_prior|cp_async_wait|warpgroup_wait|store_wait)"
    rb"[ (<]+(?:[\w:]*n32_t<)?([^;()<>\"]+)"
)
_WAITS = {
    "asynchronous copy": "cp.async.wait_all;",
    "bulk copy": "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
    "matrix product": "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
}


def propose(problem: Problem) -> Iterator[list[Edit]]:
    accesses = problem.hazard.accesses
    starts = [index for index, each in enumerate(accesses) if each.started in _WAITS]
    if len(accesses) != 2 or not starts:
        return
    start, use = accesses[starts[0]], accesses[1 - starts[0]]
    if start.started == "bulk copy" and (start.action, problem.hazard.space) == ("write", "shared"):
        return  # only its mbarrier tells of its end
    for place in problem.chains[1 - starts[0]]:
        yield from _stricter_waits(place)
    if start.started == "matrix product":
        for place in problem.chains[starts[0]]:
            yield from _waits_after_commit(place)
    for pair in problem.pairs:
        holders = [gap.below for gap in problem.gaps if pair[1 - starts[0]] in gap.below]
        for place in holders or [pair[1 - starts[0]]]:
            yield from _new_waits(place, _wait_at(place, str(start.started)), start.thread != use.thread)


def _stricter_waits(place: Place) -> Iterator[list[Edit]]:
    if not (function := place.function):
        return
    counts = _COUNT.finditer(place.source.data, function.start_byte, function.end_byte)
    for found in sorted(counts, key=lambda each: abs(each.start() - place.statement.start_byte)):
        count = found[1].decode(errors="surrogateescape").strip()
        if count == "0" or count.startswith("%"):
            continue
        for fewer in dict.fromkeys([str(int(count) - 1) if count.isdigit() else f"{count} - 1", "0"]):
            yield [Edit(place.source, *found.span(1), fewer)]


def _waits_after_commit(product: Place) -> Iterator[list[Edit]]:
    """A warpgroup frees its operands for a producer far from where that one overwrites them."""
    for holder in (product, *product.around):
        below = holder.block[holder.block.index(holder) + 1 :] if holder in holder.block else []
        for each in below:
            if each.statement.type == "expression_statement" and "commit" in str(each):
                yield each.insert_after(['asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");'])
                return


def _wait_at(place: Place, started: str) -> str:
    if started == "asynchronous copy" and b"__pipeline_commit" in place.source.data:
        return "__pipeline_wait_prior(0);"
    return f'asm volatile("{_WAITS[started]}" ::: "memory");'


def _new_waits(place: Place, wait: str, is_for_others: bool) -> Iterator[list[Edit]]:
    above = place.block[: place.block.index(place)]
    barriers = [each for each in above if each.waits_for == "block"]
    if barriers:
        yield barriers[-1].insert_before([wait])
    if not is_for_others:
        yield place.insert_before([wait])
    yield place.insert_before([wait, str(place.barrier("block"))])
