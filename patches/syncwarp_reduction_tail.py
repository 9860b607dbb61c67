"""Makes the threads of a warp wait for one another between the last steps of a reduction.

Matches: steps like `s[i] += s[i + k]` with no barrier between them, in a loop or written out, in a
kernel, a helper or a macro.
Does: lets only the lanes below `k` take each step, and puts `__syncwarp()` after it.
Why: the lanes of a warp need not run in step, and the compiler may move one lane's loads above
another's stores. The barrier alone is not enough: lane `k` would still write what lane 0 reads.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from kbisect.rules import Edit, Expression, Node, Place, Problem, Sighting, Source

COST = 10

_WHOLE_WARP = ("32", "32u", "warpSize", "WARP_SIZE", "kWarpSize", "WARPSIZE")
_WRAPPERS = ("if_statement", "compound_statement", "do_statement")


@dataclass(frozen=True)
class _Step:
    """It writes `s[index]` and reads `s[index + offset]`."""

    index: Expression
    offset: Expression


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if problem.reach == "warp":
        yield from map(_mend, problem.statements)


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    kernel = Place(source, function)
    for place in kernel.find("expression_statement") if kernel.shared_names else ():
        if any(each.name in kernel.shared_names for each in place.targets) and (edits := _mend(place)):
            summary = "a warp reduces with nothing to keep its threads in step"
            if loop := _tail_loop(place):
                yield Sighting(loop.statement, summary, edits)
            elif len(steps := _written_out(place)) > 1 and not any(map(_is_followed, steps)):
                yield Sighting(steps[0].statement.parent or place.statement, summary, edits)


def _steps(place: Place) -> Iterator[_Step]:
    for written in place.targets:
        for read in place.elements:
            if written.index and read.index and read.operands[0].compact == written.operands[0].compact:
                own, other = written.index.bare, read.index.bare
                terms = other.operands if other.operator == "+" and len(other.operands) == 2 else []
                for base, offset in zip(terms, reversed(terms), strict=True):
                    if base.bare.compact == own.compact:
                        yield _Step(own, offset)


def _offset(place: Place) -> str | None:
    """Nothing unless all its steps have the same."""
    offsets = {step.offset.compact for step in _steps(place)}
    return offsets.pop() if len(offsets) == 1 else None


def _is_followed(place: Place) -> bool:
    return bool(place.next and place.next.is_barrier)


def _tail_loop(place: Place) -> Place | None:
    """The loop around it, if that halves the offset and never waits."""
    if not place.loops or (loop := place.loops[0]).barrier_calls or not (offset := _offset(loop.inside)):
        return None
    halvings = (
        each for each in loop.expressions("assignment_expression") if ">>" in str(each) or "/" in str(each)
    )
    return loop if any(each.operands[0].compact == offset for each in halvings) else None


def _is_one_step(place: Place) -> bool:
    is_loop = place.statement.type in ("for_statement", "while_statement")
    return not is_loop and bool(_offset(place)) and not place.barrier_calls


def _written_out(place: Place) -> list[Place]:
    """The statement's step and its sibling steps."""
    while (parent := place.statement.parent) and parent.type in _WRAPPERS and _is_one_step(place.at(parent)):
        if parent.parent and parent.parent.type not in (*_WRAPPERS, "translation_unit"):
            break
        place = place.at(parent)
    offsets = {each: _offset(each) or "" for each in place.block if _is_one_step(each)}
    within_a_warp = [each for each, offset in offsets.items() if not offset.isdigit() or int(offset) <= 32]
    return within_a_warp if place in offsets else []


def _limit(place: Place) -> Place | None:
    """The nearest `if (lane < bound)` around it."""
    return next((branch for branch in place.branches if branch.condition.operator == "<"), None)


def _guarded(work: list[Place], step: _Step, limit: Place | None) -> list[str]:
    """The lines of a step, for only the lanes below its offset."""
    editor, offset = work[0].editor, step.offset.compact
    lines = editor.lines_of(work[0].statement, work[-1].statement)
    has_guard = any(f"<{offset}" in each.condition.compact for each in work[0].find("if_statement"))
    if offset in _WHOLE_WARP or (has_guard and len(work) == 1):
        return lines
    lane = limit.condition.operands[0] if limit else step.index
    bound = f"({step.offset.bare})" if editor.source.macro and not offset.isdigit() else step.offset
    return editor.guarded(f"{lane.enclosed} < {bound}", lines)


def _mend(place: Place) -> list[Edit]:
    if loop := _tail_loop(place):
        return _mend_loop(loop)
    edits = []
    for each in _written_out(place):
        lines = _guarded([each], next(_steps(each)), _limit(each))
        lines += [] if _is_followed(each) else ["__syncwarp();"]
        edits += each.replace(lines) if lines != each.lines else []
    return edits


def _mend_loop(loop: Place) -> list[Edit]:
    editor, step, limit = loop.editor, next(_steps(loop.inside)), _limit(loop)
    work = [
        each for each in loop.body if all(target.compact != step.offset.compact for target in each.targets)
    ]
    if not work:
        return []
    lines, bound = _guarded(work, step, limit), limit.condition.operands[-1].compact if limit else ""
    if not limit or bound in _WHOLE_WARP or loop.guard != limit or loop.statement.type != "for_statement":
        return editor.replace(work[0].statement, [*lines, "__syncwarp();"], work[-1].statement)
    # Under a narrower `if`, some lanes would never reach the barrier, so the loop moves out of it.
    start = loop.statement.child_by_field_name("initializer")
    if not start or not Expression(start).compact.rstrip(";").endswith(f"={bound}"):
        lines = editor.guarded(str(limit.condition), lines)
    above = editor.contents_of(limit.inside.statement)[: -len(loop.lines)]
    *header, last = editor.lines_of(
        loop.statement, next(each for each in loop.statement.children if each.type == ")")
    )
    return limit.replace([*above, *header, *editor.block(last, [*lines, "__syncwarp();"])])
