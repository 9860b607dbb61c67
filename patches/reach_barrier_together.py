"""Restructures a branch or a loop, so that every thread of the block reaches the barriers in it.

Matches: a barrier in a loop that some threads leave earlier than others, behind a `continue`, or in a loop
under an `if` that only some threads take.
Does: lets all threads take every turn of the loop, and keeps the work between its barriers under the
condition.
Why: every thread of the block must reach the same barrier, or what happens is undefined.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, Expression, Place, Problem, text_of

COST = 25
HANDLES = ("different-barriers", "skipped-barrier", "deadlock")

_MOST_STEPS = 24


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place in problem.statements:
        if not place.is_barrier or not place.function or place.source.macro:
            continue
        function = place.at(place.function)
        for _ in range(_MOST_STEPS):
            barriers = (each for each in function.find("expression_statement") if each.waits_for == "block")
            if not (barrier := next((each for each in barriers if each.is_divergent), None)):
                yield place.edits_to(function)
                return
            if not (edits := _step(barrier)):
                break
            function = function.edited(edits)


def _step(barrier: Place) -> list[Edit]:
    """Takes it past the innermost thing by which only some threads get there."""
    for inner in (barrier, *barrier.around):
        if jump := _jump_above(inner):
            rest = inner.block[inner.block.index(jump) + 1 :]
            return jump.remove() + rest[0].under(_opposite(jump.condition), rest[-1])
        holder = next(iter(inner.around), None)
        if not holder or not holder.condition.varies_by_thread:
            continue
        if holder.is_loop:
            return _for_all(holder)
        if loops := [each for each in barrier.loops if each in holder]:
            return _hoisted(loops[-1], holder)
        twins = [
            next(
                (
                    one
                    for each in side
                    for one in each.find("expression_statement")
                    if str(one) == str(barrier)
                ),
                None,
            )
            for side in holder.sides
        ]
        return holder.cut(barrier.lines, list(filter(None, twins)), instead=True)
    return []


def _jump_above(place: Place) -> Place | None:
    """A kernel's `return` holds up no barrier."""
    jumps = ("continue;", "return;")[: 1 if place.is_in_kernel else 2]
    above = reversed(place.block[: place.block.index(place)])
    exits = (
        each
        for each in above
        if each.statement.type == "if_statement" and len(each.sides) == 1 and each.condition.varies_by_thread
    )
    return next(
        (each for each in exits if [str(one) for one in each.body] in ([jump] for jump in jumps)), None
    )


def _opposite(test: Expression) -> str:
    """Of floats, a NaN would tell the two apart."""
    sign = {">=": "<", ">": "<=", "==": "!=", "!=": "=="}.get(test.operator) if test.is_plain else None
    return f"{test.operands[0]} {sign} {test.operands[-1]}" if sign else f"!{test.enclosed}"


def _for_all(loop: Place) -> list[Edit]:
    """The loop goes on for as long as any thread has work."""
    test, body = loop.condition, loop.body
    # A counter that goes down may wrap, and meet the condition anew. One that is halved does not.
    step = text_of(loop.statement.child_by_field_name("update"))
    stays_done = test.operator in ("<", "<=") or re.fullmatch(r"\w+\s*(/|>>)=\s*\d+", step)
    if (
        not (stays_done or loop.statement.type == "while_statement")
        or test.has_effects
        or loop.statement.type == "do_statement"
        or loop.find("break_statement")
    ):
        return []
    together = loop.editor.replace_text(test.node, f"__syncthreads_or({test})")
    return [
        together,
        *body[0].editor.replace(
            body[0].statement,
            loop.editor.block(f"if ({test})", loop.editor.lines_of(body[0].statement, body[-1].statement)),
            body[-1].statement,
        ),
    ]


def _hoisted(loop: Place, branch: Place) -> list[Edit]:
    """Turns `if (c) for (...) work` into `for (...) if (c) work`, if the loop is the same for all."""
    test, inside = branch.condition, loop.inside.statement
    header = (
        loop.source.data[loop.statement.start_byte : inside.start_byte]
        .decode(errors="surrogateescape")
        .strip()
    )
    set_there = {name for each in branch.find("declaration") if each not in loop for name in each.declared}
    changed = {each.name for each in branch.targets}
    own = {each.name for each in branch.targets if branch.at(each.node) not in loop}
    if (
        not test.is_plain
        or changed & _words(str(test))
        or (set_there | own) & _words(header)
        or "\n" in header
    ):
        return []
    if (
        len(branch.sides) > 1
        or loop.branches[0] != branch
        or loop.statement.type == "do_statement"
        or loop.find("break_statement", "continue_statement")
    ):
        return []
    editor = loop.editor
    return branch.cut(
        editor.block(header, editor.block(f"if ({test})", editor.contents_of(inside))), [loop], instead=True
    )


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", code))
