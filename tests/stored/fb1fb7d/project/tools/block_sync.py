"""Puts our BLOCK_SYNC() between two statements that race."""

from kbisect.rules import gaps

VERSION = 1
COST = 5


def propose(problem):
    if problem.reach in ("warp", "block"):
        for gap in gaps(problem):
            yield gap.editor.insert_before(gap.lower, ["BLOCK_SYNC();"])
