"""Puts a barrier into and after each of several steps."""

from collections.abc import Iterable

from kbisect.repair.edits import Edit
from kbisect.repair.place import Place
from kbisect.repair.splitting import reading_first


def in_step(places: Iterable[Place], barrier: str) -> list[Edit]:
    """Makes the threads take these statements together, as the lanes of a warp did before Volta.

    All read before any writes, and all write before any goes on (NVIDIA, "Using CUDA Warp-Level
    Primitives"). Every thread computes what it did then.
    """
    steps = list(dict.fromkeys(each.step for each in places))
    steps = [
        each
        for each in steps
        if not any(each != one and each.source is one.source and each in one for one in steps)
    ]
    edits = []
    for step in (each for each in steps if not each.is_barrier):
        split = reading_first(step.editor, step.statement, barrier)
        if step.neighbours and not split:
            return []
        after = [] if step.next and step.next.is_barrier else [barrier]
        lines = [*(split or step.lines), *after]
        if split and (steps[1:] or step.source.macro) and step.siblings[1:]:
            lines = ["{", *(f"\t{each}" if each else "" for each in lines), "}"]
        edits += step.replace(lines) if split or after else []
    return edits
