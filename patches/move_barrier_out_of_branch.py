"""Moves a barrier out of an `if` that only some threads take.

Matches: a barrier that some threads skip, or that they reach on different sides of an `if`.
Does: puts it after or before the `if`, or cuts the `if` in two around it.
Why: every thread of the block must reach the same barrier, or what happens is undefined.
"""

from collections.abc import Iterator

from kbisect.rules import Cause, Edit, Node, Place, Problem, Sighting, Source

COST = 10
HANDLES = ("barrier",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place in problem.statements:
        if place.is_barrier:
            yield from _moves(place)


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    for place in Place(source, function).find("expression_statement"):
        if str(place).rstrip("; \t") != "__syncthreads()":
            continue
        if varying := [branch for branch in place.branches if branch.condition.varies_by_thread]:
            # Only a run can show that a loop does without its barrier.
            moves = () if any(loop in varying[-1] for loop in place.loops) else _moves(place)
            summary = "a barrier stands in an `if` that depends on the thread"
            yield Sighting(place.statement, summary, [*moves, []][0], Cause.BARRIER)


def _moves(barrier: Place) -> Iterator[list[Edit]]:
    for holder in barrier.around:
        if holder.is_loop:
            if holder.condition.varies_by_thread:
                yield barrier.remove() + holder.insert_after(barrier.lines)
            return
        if holder.statement.parent and holder.statement.parent.type == "else_clause":
            continue
        if any(each.condition.varies_by_thread for each in holder.branches if each.loops == holder.loops):
            continue  # it has further to go
        twins = [each for each in holder.find("expression_statement") if str(each) == str(barrier)]
        removal = [edit for each in twins for edit in each.remove()]
        has_room = bool(holder.previous or holder.next) and not holder.source.macro  # or it needs braces
        if has_room and all(_is_at(each, holder, -1) for each in twins):
            yield removal + holder.insert_after(barrier.lines)
        elif has_room and all(_is_at(each, holder, 0) for each in twins):
            yield removal + holder.insert_before(barrier.lines)
        else:
            yield holder.cut(barrier.lines, twins, instead=True)


def _is_at(place: Place, branch: Place, end: int) -> bool:
    """Is it first (0) or last (-1) on its way through the branch?"""
    blocks = [each for each in branch.blocks if place in each]
    return all(each.body and place in each.body[end] for each in blocks) and not any(
        loop in branch for loop in place.loops
    )
