"""Makes the blocks of a cluster wait until all have started, or until all are done with one another.

Matches: an access to the shared memory of a block that may not have started, or may have ended.
Does: synchronises the cluster before the access, or at the end of the kernel.
Why: a block's shared memory exists only while the block runs.
"""

from collections.abc import Iterator

from kbisect.rules import Edit, Problem

COST = 15
HANDLES = ("block-unstarted", "block-gone")


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for access in (each for each in problem.chains[0] if each.is_in_kernel and each.function):
        assert access.function
        body = access.at(access.function).body
        holder = next(each for each in body if access in each)
        if problem.hazard.kind == "block-unstarted":
            yield holder.insert_before([str(holder.barrier("cluster"))])
            continue
        last = holder if body[-1].statement.type == "return_statement" else body[-1]
        yield last.insert_after([str(last.barrier("cluster"))])
