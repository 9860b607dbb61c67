"""Makes the host wait for a stream before it touches that stream's memory.

Matches: the host reading or writing pinned or managed memory that queued work still uses.
Does: calls `cudaStreamSynchronize` before the host's access or, if that is in another function, after
the work is queued.
Why: launches and asynchronous copies return before they have run.
"""

from collections.abc import Iterator

from kbisect.rules import Edit, Problem

COST = 10
HANDLES = ("host-order",)

_WAIT_FOR_ALL = "cudaDeviceSynchronize();"


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for work in problem.launch_chains[0][:1]:
        wait = _WAIT_FOR_ALL if work.stream in (None, "0") else f"cudaStreamSynchronize({work.stream});"
        for touch in problem.host_chain:
            if touch.function == work.function:
                # Once before a loop over the results, not once for each.
                loops = [each for each in touch.loops if work not in each]
                yield (loops[-1] if loops else touch).insert_before([wait])
        if work.loops:
            yield work.loops[-1].insert_after([_WAIT_FOR_ALL])
        yield work.insert_after([wait])
