"""Moves a barrier out of an `if` that only some threads take.

Matches: a barrier that some threads skip, or that they reach on different sides of an `if`.
Does: puts it after or before the `if`, or cuts the `if` in two around it.
Why: every thread of the block must reach the same barrier, or what happens is undefined.
"""

from collections.abc import Iterator

from kbisect.code.source import LOOPS, contains
from kbisect.repair.barriers import Cut, sides_of, split_branch
from kbisect.repair.structure import condition_of, is_sync, outward, statements_in, syncs_in, varies_by_thread
from kbisect.rules import Cause, Edit, Editor, Node, Problem, Sighting, Source, text_of, walk

COST = 10


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if problem.hazard.cause == Cause.BARRIER:
        for place in problem.statements:
            if is_sync(place.statement):
                yield from _moves(place.editor, place.statement)


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    for call in syncs_in(function):
        if text_of(call) == "__syncthreads()" and call.parent and is_sync(call.parent):
            branch = next(outward(call, "if_statement"), None)
            # A thread's number divided by the block's size is the same for the whole block.
            if branch and varies_by_thread(condition_of(branch)):
                yield Sighting(
                    call,
                    "a barrier stands in an `if` that depends on the thread",
                    next(_moves(Editor(source), call.parent), []),
                    Cause.BARRIER,
                )


def _moves(editor: Editor, barrier: Node) -> Iterator[list[Edit]]:
    lines = editor.lines_of(barrier)
    for branch in outward(barrier, "if_statement", *LOOPS):
        if branch.type != "if_statement":
            if varies_by_thread(condition_of(branch)):
                yield editor.remove(barrier) + editor.insert_after(branch, lines)
            return
        if branch.parent and branch.parent.type == "else_clause":
            continue
        twins = [each for each in walk(branch, "expression_statement") if text_of(each) == text_of(barrier)]
        if all(_is_at(each, branch, -1) for each in twins):
            yield [edit for each in twins for edit in editor.remove(each)] + editor.insert_after(
                branch, lines
            )
        elif all(_is_at(each, branch, 0) for each in twins):
            yield [edit for each in twins for edit in editor.remove(each)] + editor.insert_before(
                branch, lines
            )
        elif all(any(each in side for side in sides_of(branch)) for each in twins):
            yield split_branch(editor, branch, lines, *(_cut(side, twins) for side in sides_of(branch)))


def _cut(side: list[Node], barriers: list[Node]) -> Cut:
    at = next((index for index, each in enumerate(side) if each in barriers), len(side))
    return side[:at], side[at + 1 :]


def _is_at(statement: Node, branch: Node, end: int) -> bool:
    """Is it first (0) or last (-1) on its way through the branch?"""
    blocks = (each for each in outward(statement, "compound_statement", *LOOPS) if contains(branch, each))
    return all(
        each.type == "compound_statement" and contains(statements_in(each)[end], statement) for each in blocks
    )
