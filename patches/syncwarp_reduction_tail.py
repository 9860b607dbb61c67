"""Makes the threads of a warp wait for one another between the last steps of a reduction.

Matches: steps like `s[i] += s[i + k]` with no barrier between them, in a loop or written out, in a
kernel, a helper or a macro.
Does: lets only the lanes below `k` take each step, and puts `__syncwarp()` after it.
Why: the lanes of a warp need not run in step, and the compiler may move one lane's loads above
another's stores. The barrier alone is not enough: lane `k` would still write what lane 0 reads.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from kbisect.code.source import LOOPS
from kbisect.repair.structure import (
    bare,
    body_of,
    compact,
    condition_of,
    elements,
    index_of,
    is_sync,
    neighbour,
    operand,
    outward,
    root_name,
    shared_names,
    statements_in,
    syncs_in,
    targets,
)
from kbisect.rules import Edit, Editor, Node, Problem, Sighting, Source, text_of, walk

COST = 10

_WHOLE_WARP = ("32", "32u", "warpSize", "WARP_SIZE", "kWarpSize", "WARPSIZE")


@dataclass(frozen=True)
class _Step:
    element: Node
    offset: Node


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if problem.reach == "warp":
        for place in problem.statements:
            yield _mend(place.editor, place.statement)


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    for statement in walk(function, "expression_statement") if shared_names(function) else ():
        if any(root_name(each) in shared_names(function) for each in targets(statement)) and (
            edits := _mend(Editor(source), statement)
        ):
            loop = _tail_loop(statement)
            steps = _written_out(statement)
            if loop or (len(steps) > 1 and not any(is_sync(neighbour(each, 1)) for each in steps)):
                yield Sighting(
                    loop or steps[0].parent or statement,
                    "a warp reduces with nothing to keep its threads in step",
                    edits,
                )


def _steps(node: Node) -> list[_Step]:
    """Each `s[i]` that it writes, with the `k` of an `s[i + k]` that it reads."""
    found = []
    for element in (each for each in targets(node) if each.type == "subscript_expression"):
        for other in elements(node):
            index, own = index_of(other), compact(index_of(element))
            if (
                compact(other.children[0]) == compact(element.children[0])
                and index.type == "binary_expression"
                and text_of(index.children[1]) == "+"
            ):
                left, _, right = index.children[:3]
                found += [
                    _Step(element, offset)
                    for base, offset in ((left, right), (right, left))
                    if compact(bare(base)) == own
                ]
    return found


def _offsets(node: Node) -> set[str]:
    return {compact(step.offset) for step in _steps(node)}


def _tail_loop(statement: Node) -> Node | None:
    loop = next(outward(statement, *LOOPS), None)
    if not loop or syncs_in(loop) or len(offsets := _offsets(body_of(loop))) != 1:
        return None
    halvings = (
        each for each in walk(loop, "assignment_expression") if ">>" in text_of(each) or "/" in text_of(each)
    )
    return loop if any(compact(each.children[0]) in offsets for each in halvings) else None


def _written_out(statement: Node) -> list[Node]:
    """The statement's step and its sibling steps."""
    step = statement
    while (
        (parent := step.parent)
        and parent.type in ("if_statement", "compound_statement", "do_statement")
        and len(_offsets(parent)) == 1
        and not syncs_in(parent)
    ):
        if parent.parent and parent.parent.type not in (
            "if_statement",
            "compound_statement",
            "do_statement",
            "translation_unit",
        ):
            break
        step = parent
    siblings = (
        statements_in(step.parent)
        if step.parent and step.parent.type in ("compound_statement", "translation_unit")
        else [step]
    )
    steps = [
        each
        for each in siblings
        if len(_offsets(each)) == 1
        and not syncs_in(each)
        and each.type not in ("for_statement", "while_statement")
    ]
    return (
        [each for each in steps if not (offset := _offsets(each).pop()).isdigit() or int(offset) <= 32]
        if step in steps
        else []
    )


def _limit(node: Node) -> tuple[Node, Node, Node] | None:
    """The nearest `if (lane < bound)` around it."""
    for branch in outward(node, "if_statement"):
        condition = condition_of(branch)
        if condition and condition.type == "binary_expression" and text_of(condition.children[1]) == "<":
            return branch, condition.children[0], condition.children[2]
    return None


def _guarded(editor: Editor, first: Node, last: Node, step: _Step, lane: Node) -> list[str]:
    lines, offset = editor.lines_of(first, last), compact(step.offset)
    conditions = (compact(condition_of(each)) for each in walk(first, "if_statement"))
    if offset in _WHOLE_WARP or (first == last and any(f"<{offset}" in each for each in conditions)):
        return [*lines, "__syncwarp();"]
    bound = (
        f"({text_of(bare(step.offset))})"
        if editor.source.macro and not offset.isdigit()
        else text_of(step.offset)
    )
    return [*editor.guarded(f"{operand(lane)} < {bound}", lines), "__syncwarp();"]


def _mend(editor: Editor, statement: Node) -> list[Edit]:
    if loop := _tail_loop(statement):
        return _mend_loop(editor, loop)
    edits = []
    for each in _written_out(statement):
        step, limit = _steps(each)[0], _limit(each)
        lines = _guarded(editor, each, each, step, limit[1] if limit else index_of(step.element))
        is_followed = is_sync(neighbour(each, 1))
        if not is_followed or lines[:-1] != editor.lines_of(each):
            edits += editor.replace(each, lines[:-1] if is_followed else lines)
    return edits


def _mend_loop(editor: Editor, loop: Node) -> list[Edit]:
    step, limit = _steps(body_of(loop))[0], _limit(loop)
    work = [
        each
        for each in statements_in(body_of(loop))
        if compact(step.offset) not in map(compact, targets(each))
    ]
    if not work:
        return []
    lines = _guarded(editor, work[0], work[-1], step, limit[1] if limit else index_of(step.element))
    if not limit or compact(limit[2]) in _WHOLE_WARP:
        return editor.replace(work[0], lines, work[-1])
    # Under a narrower `if`, some lanes would never reach the barrier, so the loop moves out of it.
    branch, _, bound = limit
    is_alone = statements_in(body_of(branch)) == [loop] and not branch.child_by_field_name("alternative")
    if not is_alone or loop.type != "for_statement":
        return editor.replace(work[0], lines, work[-1])
    if not compact(loop.child_by_field_name("initializer")).rstrip(";").endswith(f"={compact(bound)}"):
        lines = [*editor.guarded(text_of(condition_of(branch)), lines[:-1]), lines[-1]]
    contents, whole = editor.contents_of(body_of(branch)), editor.lines_of(loop)
    *header, last = editor.lines_of(loop, next(each for each in loop.children if each.type == ")"))
    return editor.replace(branch, [*contents[: -len(whole)], *header, *editor.block(last, lines)])
