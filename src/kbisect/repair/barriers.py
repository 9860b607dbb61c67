"""Where a barrier can stand between two accesses, and which barrier it should be."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tree_sitter import Node

from kbisect.code.source import LOOPS, ancestors, contains, declared_name, enclosing, text_of, walk
from kbisect.model import Cause
from kbisect.repair.edits import Edit, Editor
from kbisect.repair.problem import Place, Problem
from kbisect.repair.structure import (
    body_of,
    compact,
    condition_of,
    is_sync,
    neighbour,
    outward,
    statements_in,
    targets,
    varies_by_thread,
)

Cut = tuple[list[Node], list[Node]]  # the statements above a barrier, and those below

_GROUPS = {
    "warp": r"thread_block_tile\s*<[^>]*>\s*&?\s*(\w+)|(\w+)\s*=\s*[\w:]*tiled_partition",
    "block": (
        r"thread_block\b\s*&?\s*(\w+)|(\w+)\s*=\s*[\w:]*this_thread_block\s*\(\)\s*;|"
        r"thread_group\s*&?\s*(\w+)"
    ),
    "grid": r"grid_group\s*&?\s*(\w+)|(\w+)\s*=\s*[\w:]*this_grid\s*\(\)\s*;",
}
_PLAIN = {"warp": "__syncwarp();", "block": "__syncthreads();"}


@dataclass(frozen=True)
class Gap:
    """Two statements of one block, each holding one of the accesses."""

    editor: Editor
    upper: Node
    lower: Node
    starts_with_write: bool

    def filled_with(self, *lines: str) -> Iterator[list[Edit]]:
        """Outside the `if` around it first, if not all threads take that."""
        block = self.lower.parent
        if (
            block
            and (branch := block.parent)
            and branch.type == "if_statement"
            and varies_by_thread(condition_of(branch))
            and "warp" not in lines[-1]
        ):
            body = statements_in(block)
            cut = body.index(self.lower)
            yield split_branch(
                self.editor,
                branch,
                list(lines),
                (body[:cut], body[cut:]),
                *((side, []) for side in sides_of(branch)[1:]),
            )
        yield self.editor.insert_before(self.lower, lines)


def barriers_for(problem: Problem, place: Node) -> list[str]:
    """The cheapest first, in the function's own idiom."""
    if problem.hazard.cause != Cause.RACE:
        return []
    function = enclosing(place, "function_definition")
    above = (function.text or b"")[: place.start_byte - function.start_byte] if function else b""
    found = []
    for scope in problem.scopes:
        if group := re.search(_GROUPS[scope], above.decode(errors="replace")):
            name = next(filter(None, group.groups()))
            free_call = re.search(rf"[\w:]*\bsync\({name}\);", text_of(function))
            found.append(free_call[0] if free_call else f"{name}.sync();")
        elif scope in _PLAIN:
            found.append(_PLAIN[scope])
    return found


def gaps(problem: Problem) -> Iterator[Gap]:
    for pair in problem.pairs():
        upper, lower = sorted(pair, key=lambda place: place.statement.start_byte)
        if gap := gap_between(upper, lower.statement):
            yield gap


def gap_between(upper: Place, lower: Node) -> Gap | None:
    block = next((each for each in ancestors(upper.statement) if contains(each, lower)), None)
    statements = statements_in(block) if block else []
    holders = [each for each in statements if contains(each, upper.statement) or contains(each, lower)]
    return Gap(upper.editor, holders[0], holders[1], upper.action != "read") if len(holders) == 2 else None


def loops_around(problem: Problem) -> Iterator[tuple[Place, Node]]:
    """The loops that hold both accesses, innermost first."""
    for first, second in problem.pairs():
        for loop in outward(first.statement, *LOOPS):
            if contains(loop, second.statement) and compact(condition_of(loop)) not in ("0", "false"):
                yield first, loop


def has_barrier(gap: Gap) -> bool:
    between = (
        each
        for each in statements_in(gap.upper.parent or gap.upper)
        if gap.upper.end_byte <= each.start_byte < gap.lower.start_byte
    )
    return any(is_sync(each) and "warp" not in text_of(each) for each in between)


def at_end_of(editor: Editor, loop: Node, barrier: str) -> list[Edit]:
    return editor.insert_after(statements_in(body_of(loop))[-1], [barrier])


def split_branch(editor: Editor, branch: Node, barrier: list[str], *sides: Cut) -> list[Edit]:
    """`if (c) { upper; lower }` becomes `if (c) upper; barrier; if (c) lower`, and the same for its `else`.

    Gives nothing if a variable or the condition's value would not survive the cut.
    """
    condition = condition_of(branch)
    if not condition or len(sides) != len(sides_of(branch)):
        return []
    for upper, lower in sides:
        declarators = (
            name
            for each in upper
            if each.type == "declaration"
            for name in each.children_by_field_name("declarator")
        )
        if set(map(declared_name, declarators)) & {
            text_of(name) for each in lower for name in walk(each, "identifier")
        }:
            return []
    changed = {text_of(target) for upper, _ in sides for each in upper for target in targets(each)}
    is_unstable = changed & set(map(text_of, walk(condition))) or any(
        True for _ in walk(condition, "subscript_expression")
    )
    halves = [
        [editor.lines_of(*_with_comments(side[half])) if side[half] else [] for side in sides]
        for half in (0, 1)
    ]
    if is_unstable and all(map(any, halves)):
        return []
    above, below = (_conditional(editor, text_of(condition), *half) for half in halves)
    return editor.replace(branch, [*above, *barrier, *below])


def _with_comments(statements: list[Node]) -> tuple[Node, Node]:
    """The first and the last node of a run of statements, its comments included."""
    first, last = statements[0], statements[-1]
    while (above := first.prev_sibling) and above.type == "comment" and not _ends_a_statements_line(above):
        first = above
    ends_block = neighbour(last, 1) is None
    while (
        (below := last.next_sibling)
        and below.type == "comment"
        and (ends_block or _ends_a_statements_line(below))
    ):
        last = below
    return first, last


def _ends_a_statements_line(comment: Node) -> bool:
    before = comment.prev_sibling
    return bool(before and before.is_named and before.end_point[0] == comment.start_point[0])


def sides_of(branch: Node) -> list[list[Node]]:
    """The statements of an `if`, and of its `else`."""
    otherwise = branch.child_by_field_name("alternative")
    return [
        statements_in(body_of(branch)),
        *([statements_in(otherwise.named_children[-1])] if otherwise else []),
    ]


def _conditional(
    editor: Editor, condition: str, taken: list[str], otherwise: list[str] | None = None
) -> list[str]:
    if not taken:
        return editor.block(f"if (!({condition}))", otherwise) if otherwise else []
    lines = editor.block(f"if ({condition})", taken)
    return [*lines[:-1], *editor.block("} else", otherwise)] if otherwise else lines
