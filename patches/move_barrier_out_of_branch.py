"""Moves a barrier out of an `if` that only some threads take.

Matches: a barrier that some threads skip, or that they reach on different sides of an `if`.
Does: puts it after or before the `if`, or cuts the `if` in two around it.
Why: every thread of the block must reach the same barrier, or what happens is undefined.
"""

from collections.abc import Iterator

from kbisect.rules import Cause, Edit, Node, Place, Problem, Sighting, Source

COST = 10


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place in problem.statements if problem.hazard.cause == Cause.BARRIER else ():
        if place.is_barrier:
            yield from _moves(place)


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    for place in Place(source, function).find("expression_statement"):
        if str(place).rstrip("; \t") != "__syncthreads()":
            continue
        if any(branch.condition.varies_by_thread for branch in place.branches[:1]):
            summary = "a barrier stands in an `if` that depends on the thread"
            yield Sighting(place.statement, summary, next(_moves(place), []), Cause.BARRIER)


def _moves(barrier: Place) -> Iterator[list[Edit]]:
    for holder in barrier.around:
        if holder.is_loop:
            if holder.condition.varies_by_thread:
                yield barrier.remove() + holder.insert_after(barrier.lines)
            return
        if holder.statement.parent and holder.statement.parent.type == "else_clause":
            continue
        twins = [each for each in holder.find("expression_statement") if str(each) == str(barrier)]
        removal = [edit for each in twins for edit in each.remove()]
        if all(_is_at(each, holder, -1) for each in twins):
            yield removal + holder.insert_after(barrier.lines)
        elif all(_is_at(each, holder, 0) for each in twins):
            yield removal + holder.insert_before(barrier.lines)
        elif all(any(each in side for side in holder.sides) for each in twins):
            yield holder.cut(barrier.lines, twins, instead=True)


def _is_at(place: Place, branch: Place, end: int) -> bool:
    """Is it first (0) or last (-1) on its way through the branch?"""
    blocks = [each for each in branch.find("compound_statement") if place in each]
    return all(each.body and place in each.body[end] for each in blocks) and not any(
        loop in branch for loop in place.loops
    )
