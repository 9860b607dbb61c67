"""Makes the host wait for a stream before it touches that stream's memory.

Matches: the host reading or writing pinned or managed memory that queued work still uses.
Does: calls `cudaStreamSynchronize` before the host's access or, if that is in another function, after
the work is queued.
Why: launches and asynchronous copies return before they have run.
"""

from collections.abc import Iterator

from kbisect.code.source import LOOPS, contains
from kbisect.repair.streams import stream_of
from kbisect.repair.structure import outward
from kbisect.rules import Edit, Place, Problem

COST = 10


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if problem.hazard.kind != "host-order":
        return
    queued = problem.places(problem.hazard.accesses[0].launch.stack())
    for work in queued[:1]:
        for touch in problem.places(problem.hazard.host_stack):
            if touch.function == work.function:
                # Once before a loop over the results, not once for each.
                loops = [
                    each for each in outward(touch.statement, *LOOPS) if not contains(each, work.statement)
                ]
                yield touch.editor.insert_before(loops[-1] if loops else touch.statement, [_wait(work)])
        if loops := list(outward(work.statement, *LOOPS)):
            yield work.editor.insert_after(loops[-1], ["cudaDeviceSynchronize();"])
        yield work.editor.insert_after(work.statement, [_wait(work)])


def _wait(work: Place) -> str:
    stream = stream_of(work)
    return "cudaDeviceSynchronize();" if stream in (None, "0") else f"cudaStreamSynchronize({stream});"
